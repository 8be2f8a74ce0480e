# @package _global_
# Batch-Constrained Q-learning (Fujimoto et al. 2019), as Wu et al. (2019) configure it.
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.bcq.Bcq  # the class to build
  name: bcq  # label in directory names and summaries
  batch_size: 100  # transitions in one update
  gamma: 0.99  # discount
  learning_rate: 1e-3  # Adam's, for the critics
  actor_learning_rate: 3e-5  # for the perturbation
  vae_learning_rate: ${.learning_rate}  # for the VAE
  hidden: [300, 300]  # layers of each critic and of the perturbation
  normalize_observations: false  # by the dataset's mean and variance
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  vae_hidden: [750, 750]  # of the VAE's encoder and decoder
  max_perturbation: 0.15  # as a share of half the action range
  samples: 10  # generated actions that the target and the policy choose from
  critics: 2  # size of the ensemble
  pessimism: 0.75  # weight of the ensemble's lowest value; the highest has the rest
  tau: 0.005  # share of a network that moves into its target
  target_period: 1  # updates between such moves
