# @package _global_
# Behaviour Regularized Actor Critic (Wu, Tucker and Nachum 2019).
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.brac.Brac  # the class to build
  name: brac  # label in directory names and summaries
  divergence: kl  # primal: kl or mmd; dual: dual_kl or wasserstein
  value_penalty: true  # also penalise the critic's target; false is policy regularisation
  alpha: 1.0  # weight of the divergence
  learn_alpha: false  # steer it, within [0, 500], towards target_divergence
  target_divergence: 0.0  # for learn_alpha
  entropy_weight: 0.0  # of the entropy bonus
  learn_entropy_weight: false  # steer it towards an entropy of minus the action size
  gamma: 0.99  # discount
  learning_rate: 1e-3  # Adam's, for the two weights and as the default of the next three
  actor_learning_rate: ${.learning_rate}  # Adam's, for the actor
  critic_learning_rate: ${.learning_rate}  # for the critics
  discriminator_learning_rate: ${.learning_rate}  # for the dual forms' discriminator
  hidden: [200, 200]  # layers of the actor
  normalize_observations: false  # by the dataset's mean and variance
  normalize_rewards: false  # by the deviation of the dataset's discounted returns
  critic_hidden: [300, 300]  # of each critic and of the discriminator
  critics: 2  # size of the ensemble
  pessimism: 1.0  # weight of the ensemble's lowest value; the highest has the rest
  tau: 0.005  # share of a network that moves into its target
  target_period: 1  # updates between such moves
  actor_warmup: 20_000  # first updates, in which the actor ignores the critics
  behaviour_run: null  # a finished run of agent=bc, as the primal forms' behaviour model
  behaviour_updates: 30_000  # without one, that model is trained first, outside train.updates
  behaviour_hidden: [200, 200]  # its layers
  behaviour_learning_rate: 5e-4  # Adam's, for it
