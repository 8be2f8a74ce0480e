# @package _global_
# Behaviour cloning, as Wu et al. (2019) configure it.
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.bc.Bc  # the class to build
  name: bc  # label in directory names and summaries
  traits:  # what validation may assume
    actions: [continuous, discrete]  # kinds of action space it serves
    networks: [actor]  # it has no critic
  learning_rate: 5e-4  # Adam's
  hidden: [200, 200]  # layers
  normalize_observations: false  # by the dataset's mean and variance

train:
  updates: 300_000  # the budget
