# @package _global_
# Member 1 won, with eval/return -38.4001.
defaults:
- _self_
- override /agent: td3
env:
  id: toy_envs:Drift-v0
agent:
  hidden:
  - 8
  batch_size: 16
  learning_rate: 0.0322715
train:
  env_steps: 300
  warmup_steps: 100
  compiler: graph
  schedules:
    learning_rate:
      at:
      - 0
      - 200
      - 201
      values:
      - 0.0322715
      - 0.0322715
      - 0.0258172
eval:
  episodes: 3
seed: 0
compute:
  workers: 1
