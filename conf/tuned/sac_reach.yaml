# @package _global_
train:
  env_steps: 6000  # solved by then
  warmup_steps: 500  # the state space is small
eval:
  every: 2000  # three points on the curve
  episodes: 50  # for a success rate
  num_envs: 50  # all at once
agent:
  batch_size: 128  # enough for so small a task
  learning_rate: 2e-3  # a short run needs larger steps
  gamma: 0.9  # a corner is under 10 steps away
  hidden: [64, 64]  # enough for six features
  initial_temperature: 0.1  # rewards are small
