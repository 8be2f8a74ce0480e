# @package _global_
# RL Zoo's values.
train:
  env_steps: 100_000  # solved by then
  steps_per_iteration: 256  # episodes are short
eval:
  every: 20_000  # five points on the curve
buffer:
  epochs: 20  # one update each
agent:
  batch_size: 256  # the whole rollout
  learning_rate: 1e-3  # a short run needs larger steps
  gamma: 0.98  # the pole falls within 50 steps
  gae_lambda: 0.8  # trusts the critic sooner
  normalize_observations: false  # they are of a similar size already
  normalize_rewards: false  # every reward is 1
