# @package _global_
# CleanRL's values.
train:
  env_steps: 10_000_000  # 40 million frames
  num_envs: 8  # one network call serves them all
  steps_per_iteration: 1024  # 128 in each environment
eval:
  every: 500_000  # games are long
agent:
  batch_size: 256  # four minibatches an epoch
  hidden: []  # the encoder ends in 512 units
  epsilon_end: 0.01  # of actions stay random
  epsilon_share: 0.1  # of the budget
