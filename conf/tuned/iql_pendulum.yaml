# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.95  # smaller values are fitted more exactly
  tau: 0.05  # values spread faster
