# @package _global_
train:
  env_steps: 20_000  # solved by then, with agent.recurrent=true
  num_envs: 16  # steps cost nothing
  steps_per_iteration: 512  # episodes are short
eval:
  every: 5000  # four points on the curve
  episodes: 100  # a return is 1 or -1
  num_envs: 100  # all at once
buffer:
  epochs: 4  # fresh steps are cheaper than more passes
agent:
  batch_size: 512  # a short episode fills a whole sequence
  learning_rate: 2e-3  # a short run needs larger steps
