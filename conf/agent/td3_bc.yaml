# @package _global_
# TD3 with a cloning term (Fujimoto and Gu 2021).
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.td3_bc.Td3Bc  # the class to build
  name: td3_bc  # label in directory names and summaries
  traits:  # what validation may assume
    fine_tunes: true  # it can go on online
  alpha: 2.5  # weight of the value against the cloning term
  gamma: 0.99  # discount
  learning_rate: 3e-4  # Adam's, for the critics
  actor_learning_rate: ${.learning_rate}  # Adam's, for the actor
  hidden: [256, 256]  # layers of the actor and of each critic
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  critics: 2  # size of the ensemble
  tau: 0.005  # share of a network that moves into its target
  policy_delay: 2  # critic updates for each update of the actor and the targets
  exploration_noise: 0.1  # deviation of the noise on actions, if it goes on online or fills a dataset
  target_noise: 0.2  # deviation of the noise that smooths the target's action
  target_noise_clip: 0.5  # largest size of that noise
  normalize_observations: true  # by the dataset's mean and variance
