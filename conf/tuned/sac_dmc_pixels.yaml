# @package _global_
defaults:
  - sac_dmc
  - _self_

train:
  env_steps: 500_000  # the usual benchmark
  updates_per_step: 0.25  # one for each action
network:
  share_encoder: true  # trained by the critics
