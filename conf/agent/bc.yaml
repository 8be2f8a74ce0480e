# @package _global_
# Behaviour cloning, as Wu et al. (2019) configure it.
defaults:
  - /regime/offline@_global_
  - _self_
  - override /buffer: dataset

agent:
  _target_: rlhydra.agents.bc.Bc  # the class to build
  name: bc  # label in directory names and summaries
  learning_rate: 5e-4  # Adam's
  hidden: [200, 200]  # ReLU layers

train:
  updates: 300_000  # the budget
