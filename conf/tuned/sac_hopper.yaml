# @package _global_
# RL Zoo's values. The files for Walker2d, Ant and Humanoid build on this one.
train:
  warmup_steps: 10_000  # twice the default
