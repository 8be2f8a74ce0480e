# @package _global_
# PPO-Lagrangian (Ray et al. 2019): the highest return at which the cost in info["cost"] keeps a limit.
defaults:
  - ppo
  - _self_

agent:
  _target_: rlhydra.agents.ppo_lagrangian.PpoLagrangian  # the class to build
  name: ppo_lagrangian  # label in directory names and summaries
  cost_limit: 25.0  # on the mean of an episode's summed cost
  cost_episodes: 100  # the latest ones, whose mean cost moves the multiplier
  initial_multiplier: 0.001  # the weight of the cost at first
  multiplier_rate: 0.035  # Adam's, for one step in each iteration
  multiplier_gain: 0.0  # times the excess cost, added to the multiplier to damp its swings; OmniSafe has none

env:
  extras: [cost]  # for the cost's critic
  info_metrics:
    cost: sum  # logged as train/cost and eval/cost
