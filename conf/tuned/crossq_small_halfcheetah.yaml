# @package _global_
agent:
  gamma: 0.98  # a short horizon is enough for a gait
  initial_temperature: 0.2  # its rewards are larger than the other tasks'
train:
  updates_per_step: 2.0  # nearly twice the time, for a clearly higher return
