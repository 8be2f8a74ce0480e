# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.95  # smaller values are fitted more exactly
  tau: 0.05  # values spread faster
  alpha: 25.0  # values vary little with the action, next to their size
