# @package _global_
# Conservative Q-Learning (Kumar et al. 2020).
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.cql.Cql  # the class to build
  name: cql  # label in directory names and summaries
  traits:  # what validation may assume
    fine_tunes: true  # it can go on online
  alpha: 5.0  # weight of the conservative term
  samples: 10  # actions from the policy, and as many uniform ones, that estimate it
  gamma: 0.99  # discount
  learning_rate: 3e-4  # Adam's, for the critics
  actor_learning_rate: 1e-4  # for the actor and the temperature
  hidden: [256, 256]  # layers of the actor and of each critic
  normalize_observations: false  # by the dataset's mean and variance
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  tau: 0.005  # share of a network that moves into its target
  target_period: 1  # updates between such moves
  initial_temperature: 1.0  # weight of the entropy at the start
