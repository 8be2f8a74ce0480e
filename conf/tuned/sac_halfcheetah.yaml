# @package _global_
# The files for the other MuJoCo tasks build on this one.
agent:
  learning_rate: 1e-3  # learns sooner than 3e-4
