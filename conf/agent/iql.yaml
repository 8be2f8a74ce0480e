# @package _global_
# Implicit Q-Learning (Kostrikov et al. 2022).
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.iql.Iql  # the class to build
  name: iql  # label in directory names and summaries
  traits:  # what validation may assume
    fine_tunes: true  # it can go on online
  expectile: 0.7  # of the action values that the state value estimates
  inverse_temperature: 3.0  # how much the actor favours advantages, in the rewards' units
  gamma: 0.99  # discount
  learning_rate: 3e-4  # Adam's, for the critics and the state value
  actor_learning_rate: ${.learning_rate}  # Adam's, for the actor
  actor_learning_rate_decay: true  # along a cosine, to 0 at the end of the budget
  hidden: [256, 256]  # layers of every network
  normalize_observations: false  # by the dataset's mean and variance
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  critics: 2  # size of the ensemble
  tau: 0.005  # share of a network that moves into its target
  target_period: 1  # updates between such moves
  first_form: false  # as format 1: an unbounded Gaussian, and advantages from before the value's step

train:
  reward_scale: episode_range  # for which the inverse temperature is meant
