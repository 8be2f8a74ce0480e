# @package _global_
defaults:
  - sac_pendulum
  - _self_

train:
  env_steps: 20_000  # solved by then
