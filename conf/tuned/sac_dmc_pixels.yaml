# @package _global_
defaults:
  - sac_dmc
  - _self_

train:
  env_steps: 500_000  # the usual benchmark
  updates_per_step: 0.25  # one for each action, at the preset's env.action_repeat
network:
  share_encoder: true  # trained by the critics
