# @package _global_
# XQC at the sizes of Palenicek et al. (2025), which are meant for a GPU.
defaults:
  - override /agent: xqc
  - override /tuned: none

agent:
  hidden: [256, 256, 256, 256]  # the paper's
  critic_hidden: [512, 512, 512, 512]  # the paper's
  policy_delay: 3  # the paper's
  learning_rate: 3e-4  # at the start
  tau: 0.005  # the paper's
  gamma: 0.995  # the paper's, for a time limit of 1,000 steps
  fit_returns: false  # the paper divides by the deviation alone
train:
  updates_per_step: 2  # the paper's
  schedules:
    learning_rate: {values: [3e-4, 3e-5], at: [0, "${train.env_steps}"]}  # falls to a tenth
