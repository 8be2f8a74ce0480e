# @package _global_
# QR-DQN (Dabney et al. 2018): double DQN that learns quantiles of the return.
defaults:
  - dqn
  - _self_

agent:
  _target_: rlhydra.agents.qrdqn.QrDqn  # the class to build
  name: qrdqn  # label in directory names and summaries
  quantiles: 51  # for each action
  kappa: 1.0  # errors below it count by their square; the quantiles are exact only as it nears 0
