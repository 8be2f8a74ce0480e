# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.98  # a swing-up takes under 50 steps
  tau: 0.02  # values spread faster
  alpha: 25.0  # values vary little with the action, next to their size
