# @package _global_
defaults:
  - sac_halfcheetah
  - _self_
