# @package _global_
# Wu et al.'s (2019) primal recipe. Theirs also has agent.behaviour_updates=300_000.
agent:
  alpha: 0.1  # weight of the KL divergence
  actor_learning_rate: 3e-4  # slower than the critics
