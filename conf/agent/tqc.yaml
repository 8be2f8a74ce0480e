# Truncated Quantile Critics (Kuznetsov et al. 2020), with the sizes of sb3-contrib.
defaults:
  - sac
  - _self_

_target_: rlhydra.agents.tqc.Tqc  # the class to build
name: tqc  # label in directory names and summaries
quantiles: 25  # of each critic
dropped: 2  # of the highest target quantiles, for each critic
critics_in_target: ${.critics}  # all are pooled
actor_value: mean  # of all quantiles
