# @package _global_
agent:
  gamma: 0.98  # a short horizon is enough for a gait
  initial_temperature: 0.2  # its rewards are larger than the other tasks'
