# @package _global_
train:
  env_steps: 500_000  # CleanRL's
