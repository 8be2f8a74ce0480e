# @package _global_
train:
  env_steps: 100_000  # solved by then
  warmup_steps: 1000  # the state space is small
  num_envs: 4  # one network call serves them all
  steps_per_iteration: 256  # fewer, larger graph calls
  updates_per_step: 0.5  # RL Zoo's
buffer:
  n_step: 3  # a fall is felt sooner
agent:
  learning_rate: 2e-3  # near RL Zoo's
  learning_rate_decay: true  # or the policy keeps swinging between good and bad
  target_period: 128  # once an iteration
  epsilon_steps: 10_000  # little exploration is needed
