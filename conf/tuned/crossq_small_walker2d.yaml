# @package _global_
# The files for Hopper, Ant and Humanoid build on this one.
buffer:
  n_step: 3  # a fall reaches the steps that caused it sooner
train:
  warmup_steps: 2000  # random episodes are short, so these are many
