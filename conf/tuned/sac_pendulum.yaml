# @package _global_
train:
  env_steps: 10_000  # solved by then
  warmup_steps: 500  # the state space is small
eval:
  every: 2000  # five points on the curve
agent:
  learning_rate: 1e-3  # a short run needs larger steps
  gamma: 0.98  # a swing-up takes under 50 steps
  tau: 0.01  # values spread faster
  hidden: [128, 128]  # enough for three observations
