# @package _global_
train:
  env_steps: 100_000  # solved by then
  steps_per_iteration: 512  # episodes are short
eval:
  every: 20_000  # five points on the curve
agent:
  batch_size: 256  # two minibatches an epoch
  learning_rate: 1e-3  # a short run needs larger steps
  gamma: 0.98  # the pole falls within 50 steps
