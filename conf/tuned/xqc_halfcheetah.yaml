# @package _global_
# For 100,000 steps on one core. The files for the other MuJoCo tasks build on this one.
agent:
  batch_size: 128  # with the sizes below, about a quarter of the default's time
  hidden: [64, 64]  # half the default
  critic_hidden: [128, 128]  # likewise
  atoms: 51  # likewise
  learning_rate: 1e-3  # a short run needs larger steps
