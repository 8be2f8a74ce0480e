# @package _global_
train:
  env_steps: 20_000  # solved by then
  warmup_steps: 500  # the state space is small
eval:
  every: 4000  # five points on the curve
agent:
  batch_size: 128  # the critics see twice as many
  gamma: 0.98  # a swing-up takes under 50 steps
  hidden: [64, 64]  # enough for three observations
  critic_hidden: [128, 128]  # likewise
  renorm_warmup: 2000  # in proportion to the run
