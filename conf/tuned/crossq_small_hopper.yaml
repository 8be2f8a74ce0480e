# @package _global_
defaults:
  - crossq_small_walker2d
  - _self_
