# @package _global_
# After HARL's settings for simple_spread. MAPPO inherits them.
train:
  env_steps: 300_000  # three minutes on one core
  num_envs: 32  # five episodes in each
  steps_per_iteration: 4000  # with a row for each agent
buffer:
  epochs: 5  # more change the shared policy too far
agent:
  hidden: [128, 128]  # the critic sees every agent
  activation: relu  # learns sooner than tanh
  batch_size: 1000  # of the agents' steps
  learning_rate: 1e-3  # falls to 0
  gamma: 0.95  # an episode has 25 steps
  entropy_weight: 0.01  # keeps the agents moving
eval:
  every: 50_000  # six points on the curve
  episodes: 100  # the starts differ widely
  num_envs: 50  # side by side
