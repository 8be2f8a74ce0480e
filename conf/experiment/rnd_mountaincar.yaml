# @package _global_
# RND on MountainCar, where the same PPO finds nothing in this budget with intrinsic.weight=0.
defaults:
  - override /agent: ppo
  - override /env: mountaincar
  - override /intrinsic: rnd

intrinsic:
  weight: 100.0  # about as much as a step's reward at first
  learning_rate: 1e-5  # PPO makes many updates a step, and a quick predictor leaves no bonus
agent:
  normalize_observations: false  # with it, PPO finds the flag by itself
  learning_rate: 2e-3  # the speed is tiny beside the position
  learning_rate_decay: false  # the flag is found late
train:
  env_steps: 60_000  # steps
eval:
  episodes: 20  # starts differ
