# @package _global_
# As RL Zoo has it, with the usual million steps of replay.
train:
  env_steps: 10_000_000  # 40 million frames
  warmup_steps: 100_000  # random ones
  steps_per_iteration: 40  # ten updates
  updates_per_step: 0.25  # one every four steps
agent:
  hidden: []  # the encoder ends in 512 features
  batch_size: 32  # transitions
  learning_rate: 1e-4  # Adam's
  target_period: 250  # a copy every 1,000 steps
  epsilon_end: 0.01  # at last
  epsilon_steps: 1_000_000  # whatever the budget
eval:
  every: 250_000  # games are long
logging:
  every: 20_000  # a few games
