# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.98  # a swing-up takes under 50 steps
  tau: 0.02  # values spread faster
  alpha: 0.5  # the data covers the few states well
  samples: 4  # enough for one action
  actor_learning_rate: 2e-3  # a short run needs larger steps
