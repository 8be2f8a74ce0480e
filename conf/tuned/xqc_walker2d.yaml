# @package _global_
defaults:
  - xqc_hopper
  - _self_
