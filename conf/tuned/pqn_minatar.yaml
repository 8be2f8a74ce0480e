# @package _global_
# As Gallici et al. (2024) have it, for a shorter run.
train:
  env_steps: 2_000_000  # theirs have ten million
  num_envs: 128  # one network call serves them all
  steps_per_iteration: 4096  # 32 in each
buffer:
  epochs: 2  # over each rollout
agent:
  hidden: []  # the encoder ends in 128 features
  batch_size: 128  # 32 minibatches an epoch
  learning_rate: 5e-4  # falls to 0
  q_lambda: 0.65  # of the returns
eval:
  every: 200_000  # steps
  episodes: 20  # games differ widely
  num_envs: 20  # side by side
logging:
  every: 20_000  # many games
