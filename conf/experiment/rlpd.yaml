# @package _global_
# RLPD (Ball et al. 2023): SAC from scratch, with half of each batch from dataset.path.
# On sparse rewards, add agent.entropy_in_target=false.
defaults:
  - override /agent: sac
  - override /tuned: none

dataset:
  share: 0.5  # of each batch
network:
  critic:
    layer_norm: true  # keeps values bounded away from the data
agent:
  critics: 10  # of which the target takes the lower of two
  actor_value: mean  # of all ten
  policy_delay: 20  # one update of the actor a step
  target_entropy: half  # of minus the action size
train:
  updates_per_step: 20  # of the critics
