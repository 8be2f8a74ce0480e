# @package _global_
train:
  env_steps: 6000  # solved by then, with agent.recurrent=true
  warmup_steps: 1000  # random answers show both rewards
  updates_per_step: 0.25  # an update sees many steps
eval:
  every: 2000  # three points on the curve
  episodes: 100  # a return is 1 or -1
  num_envs: 100  # all at once
agent:
  learning_rate: 2e-3  # a short run needs larger steps
  hidden: [64]  # enough for two observations
  memory_size: 32  # one bit is to be kept
  initial_temperature: 0.1  # the only reward is 1
