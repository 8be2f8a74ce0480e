# @package _global_
# After RL Zoo.
train:
  env_steps: 1_000_000  # solved by then
  num_envs: 16  # one network call serves them all
  steps_per_iteration: 16_384  # 1,024 in each
buffer:
  epochs: 4  # passes over each rollout
agent:
  gamma: 0.999  # landing pays hundreds of steps later
  gae_lambda: 0.98  # likewise
  entropy_weight: 0.01  # or it settles for hovering
  learning_rate: 1e-3  # falls to 0
eval:
  every: 100_000  # ten points on the curve
  episodes: 20  # a crash costs 300
  num_envs: 20  # all at once
