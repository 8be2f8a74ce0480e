# @package _global_
# For FetchReach with buffer=her. The other tasks take 1,000,000 steps and wider networks.
train:
  env_steps: 25_000  # solved well before
  warmup_steps: 1000  # twenty episodes
agent:
  hidden: [64, 64]  # ten observations
  gamma: 0.95  # an episode has 50 steps
  learning_rate: 1e-3  # a short run needs larger steps
  normalize_observations: true  # positions differ by centimetres
eval:
  every: 5000  # five points on the curve
  episodes: 50  # for a success rate
