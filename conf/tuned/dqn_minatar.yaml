# @package _global_
# After Young and Tian (2019), with Adam and an update for every fourth step.
train:
  env_steps: 1_000_000  # their curves go on to five million
  num_envs: 8  # one network call serves them all
  steps_per_iteration: 200  # fifty updates
buffer:
  capacity: 100_000  # steps
agent:
  hidden: []  # the encoder ends in 128 features
  batch_size: 32  # transitions
  learning_rate: 5e-4  # Adam's
  epsilon_end: 0.01  # at last
eval:
  every: 100_000  # steps
  episodes: 20  # games differ widely
  num_envs: 20  # side by side
logging:
  every: 20_000  # many games
