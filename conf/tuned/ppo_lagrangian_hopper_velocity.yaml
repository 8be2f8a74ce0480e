# @package _global_
# Beside PPO's values for Hopper, which it inherits.
train:
  env_steps: 500_000  # steps
agent:
  gae_lambda: 0.95  # as usual
  entropy_weight: 0.018  # noisy actions make it hop; with quiet ones it stands still, or leans until it falls
  learning_rate: 8e-4  # decays to 0
  cost_episodes: 10  # a hundred long episodes would lag by a fifth of the run
  multiplier_rate: 0.04  # the run has only 244 iterations
  multiplier_gain: 0.02  # without it the cost swings far around the limit
