# @package _global_
# TF-Agents' classic PPO recipe: whole episodes, full-batch epochs and no normalisation.
defaults:
  - override /agent: ppo
  - override /env: halfcheetah
  - override /tuned: none

train:
  env_steps: 25_000_000  # the recipe's budget
  num_envs: 30  # one episode each
  episodes_per_iteration: 30  # instead of a fixed number of steps
buffer:
  epochs: 25  # one update each
agent:
  batch_size: null  # the whole rollout
  hidden: [200, 100]  # for actor and critic
  activation: tanh  # the recipe's
  learning_rate: 1e-3  # the recipe's
  learning_rate_decay: false  # constant
  clip: 0.2  # the recipe's
  gradient_clipping: null  # the recipe has none
  normalize_observations: false  # raw observations
  normalize_rewards: false  # raw rewards
eval:
  every: 600_000  # every 20 iterations
  episodes: 30  # the recipe's
  num_envs: 30  # all at once
