# @package _global_
defaults:
  - bc_pendulum
  - _self_

agent:
  gamma: 0.95  # smaller values are fitted more exactly
  tau: 0.05  # values spread faster
  vae_hidden: [64, 64]  # as small as the rest
  max_perturbation: 0.5  # leaves room to improve on poor data
  samples: 4  # enough for one action
