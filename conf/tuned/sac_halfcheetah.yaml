# @package _global_
agent:
  learning_rate: 1e-3  # learns sooner than 3e-4
