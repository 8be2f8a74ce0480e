# @package _global_
# Self-play.
train:
  env_steps: 200_000  # moves of both players
  num_envs: 64  # games side by side
  steps_per_iteration: 4096  # 64 moves in each
buffer:
  epochs: 4  # the opponent changes with every update
agent:
  hidden: [128, 128]  # for a flat board
  activation: relu  # learns sooner than tanh
  batch_size: 512  # the only reward is at the end
  learning_rate: 1e-3  # falls to 0
  entropy_weight: 0.1  # so that it also meets the positions that poor play leads to
  normalize_observations: false  # they are 0 or 1
  normalize_rewards: false  # they are -1, 0 or 1
eval:
  every: 50_000  # moves
  episodes: 200  # half in each seat
  num_envs: 100  # side by side
