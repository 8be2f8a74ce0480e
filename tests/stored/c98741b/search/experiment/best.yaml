# @package _global_
# Trial 0 won, with a mean eval/return of -38.2485 on 1 fresh seeds.
defaults:
- _self_
env:
  id: toy_envs:Drift-v0
agent:
  hidden:
  - 8
  batch_size: 16
  tau: 0.015001405002713603
train:
  env_steps: 200
  warmup_steps: 100
  compiler: graph
eval:
  episodes: 3
