# @package _global_
# Near RL Zoo's values, with larger steps on fewer, larger minibatches, which take less time.
buffer:
  epochs: 10  # passes over each rollout
train:
  steps_per_iteration: 1024  # 128 in each environment
agent:
  batch_size: 128  # eight minibatches an epoch
  learning_rate: 2e-4  # decays to 0
  gamma: 0.98  # RL Zoo's
  gae_lambda: 0.92  # RL Zoo's
  clip: 0.2  # twice RL Zoo's, for the fewer updates
  hidden: [256, 256]  # RL Zoo's
  activation: relu  # RL Zoo's
  orthogonal_init: false  # RL Zoo's
  initial_log_std: -1.5  # gentle first actions keep the cheetah on its feet
  gradient_clipping: 0.8  # RL Zoo's
