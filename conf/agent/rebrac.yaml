# @package _global_
# ReBRAC (Tarasov et al. 2023), with its penalties for D4RL's hopper-medium.
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.rebrac.Rebrac  # the class to build
  name: rebrac  # label in directory names and summaries
  actor_penalty: 0.01  # weight of the squared distance to the logged action, in the actor's loss
  critic_penalty: 0.01  # likewise to the logged next action, in the critics' target
  batch_size: 1024  # transitions in one update
  gamma: 0.99  # discount
  learning_rate: 1e-3  # Adam's, for the critics
  actor_learning_rate: ${.learning_rate}  # Adam's, for the actor
  hidden: [256, 256, 256]  # layers of the actor and of each critic
  normalize_observations: false  # by the dataset's mean and variance
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  critics: 2  # size of the ensemble
  tau: 0.005  # share of a network that moves into its target
  policy_delay: 2  # critic updates for each update of the actor and the targets
  exploration_noise: 0.1  # deviation of the noise on actions, if it fills a dataset
  target_noise: 0.2  # deviation of the noise that smooths the target's action
  target_noise_clip: 0.5  # largest size of that noise
