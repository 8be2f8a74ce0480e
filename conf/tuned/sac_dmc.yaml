# @package _global_
train:
  env_steps: 100_000  # enough for the easy tasks; the hard ones take 1,000,000
  warmup_steps: 4000  # four episodes
  steps_per_iteration: 100  # 50 actions
  updates_per_step: 0.5  # one for each action, at the preset's env.action_repeat
agent:
  learning_rate: 1e-3  # as Yarats et al. (2021) have it
  tau: 0.01  # likewise
  initial_temperature: 0.1  # rewards are within [0, 1]
  hidden: [128, 128]  # for a CPU
  batch_size: 128  # likewise
