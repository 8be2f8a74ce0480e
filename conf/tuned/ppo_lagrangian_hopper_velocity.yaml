# @package _global_
# Beside PPO's values for Hopper, which it inherits.
train:
  env_steps: 500_000  # steps
  schedules:
    # A long horizon teaches it to stay up, and a short one then to do more than stand still.
    gamma: {values: [0.995, 0.98], at: [75_000, 150_000]}  # falls in between
agent:
  gae_lambda: 0.95  # as usual
  entropy_weight: 0.005  # against standing still
  learning_rate: 6e-4  # decays to 0
  cost_episodes: 10  # a hundred long episodes would lag by a fifth of the run
  initial_multiplier: 0.1  # the first gait is a costly lunge
  multiplier_rate: 0.06  # the run has only 244 iterations
