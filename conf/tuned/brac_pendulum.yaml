# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.98  # a swing-up takes under 50 steps
  tau: 0.02  # values spread faster
  alpha: 0.3  # leaves room to improve on poor data
  critic_hidden: [64, 64]  # as small as the actor
  behaviour_hidden: [64, 64]  # likewise
  behaviour_updates: 3000  # in proportion to the run
  actor_warmup: 500  # likewise
