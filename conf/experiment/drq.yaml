# @package _global_
# After DrQ-v2 (Yarats et al. 2022): DDPG on shifted pictures. docs/suites.md#dm-control has the departures.
defaults:
  - override /agent: td3
  - override /env: dmc_pixels
  - override /tuned: none

env:
  action_repeat: 2  # both count as steps
network:
  augment: shift  # by up to four pixels
  share_encoder: true  # trained by the critics
buffer:
  n_step: 3  # rewards in a target
train:
  env_steps: 1_100_000  # the paper's budget for easy tasks
  warmup_steps: 4000  # random ones
  updates_per_step: 0.25  # one for every second action
  schedules:
    exploration_noise: {values: [1.0, 0.1], at: [0, 200_000]}  # over 100,000 actions
    target_noise: {values: [1.0, 0.1], at: [0, 200_000]}  # likewise
agent:
  hidden: [1024, 1024]  # of actor and critics
  learning_rate: 1e-4  # Adam's
  tau: 0.01  # of the targets
  policy_delay: 1  # the actor moves in every update
  target_noise_clip: 0.3  # the paper's
eval:
  every: 20_000  # steps
