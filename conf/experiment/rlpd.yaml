# @package _global_
# RLPD (Ball et al. 2023): SAC from scratch, with half of each batch from dataset.path.
# These are the authors' values for locomotion. docs/warm-starts.md has those for sparse rewards.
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
  policy_delay: 20  # one update of the actor for each action
  target_entropy: half  # of minus the action size
train:
  updates_per_step: ${rlhydra.ratio:20,${env.action_repeat}}  # of the critics: 20 for each action
