# @package _global_
train:
  env_steps: 10_000  # solved by then
  warmup_steps: 500  # the state space is small
  num_envs: 4  # one network call serves them all
eval:
  every: 2500  # four points on the curve
  episodes: 100  # a return is 1 or -1
  num_envs: 100  # all at once
agent:
  batch_size: 32  # convolutions are the cost
  learning_rate: 1e-3  # a short run needs larger steps
  gamma: 0.9  # the ball falls for nine steps
  hidden: []  # the encoder has a layer of its own
  target_period: 50  # values spread faster
  epsilon_steps: 4000  # in proportion to the run
