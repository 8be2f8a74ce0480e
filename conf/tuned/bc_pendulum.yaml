# @package _global_
# The other offline agents' files for Pendulum build on this one.
train:
  updates: 16_000  # enough for so small a task
agent:
  batch_size: 128  # likewise
  hidden: [64, 64]  # enough for three observations
  learning_rate: 2e-3  # a short run needs larger steps
eval:
  every: 4000  # four points on the curve
