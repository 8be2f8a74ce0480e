# @package _global_
# After RL Zoo, for the small rooms.
train:
  env_steps: 100_000  # DoorKey-5x5 is solved by then
  steps_per_iteration: 1024  # 128 in each of 8 environments
agent:
  learning_rate: 5e-4  # falls to 0
  entropy_weight: 0.01  # the reward is sparse
eval:
  every: 20_000  # five points on the curve
  episodes: 50  # rooms differ
  num_envs: 25  # side by side
