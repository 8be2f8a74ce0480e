# @package _global_
# The files for Walker2d, Ant and Humanoid build on this one.
defaults:
  - xqc_halfcheetah
  - _self_

buffer:
  n_step: 3  # a fall reaches the steps that caused it sooner
train:
  warmup_steps: 2000  # random episodes are short, so these are many
