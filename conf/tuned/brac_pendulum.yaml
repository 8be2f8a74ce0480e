# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.95  # smaller values are fitted more exactly
  tau: 0.05  # values spread faster
  alpha: 0.3  # leaves room to improve on poor data
  critic_hidden: [64, 64]  # as small as the actor
  behaviour_hidden: [64, 64]  # likewise
  behaviour_updates: 3000  # in proportion to the run
  actor_warmup: 500  # likewise
