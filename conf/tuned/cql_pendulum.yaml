# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.95  # smaller values are fitted more exactly
  tau: 0.05  # values spread faster
  alpha: 0.5  # the data covers the few states well
  samples: 4  # enough for one action
  actor_learning_rate: 2e-3  # a short run needs larger steps
