# @package _global_
defaults:
  - sac_hopper
  - _self_
