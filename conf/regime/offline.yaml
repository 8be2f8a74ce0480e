# @package _global_
# What every offline agent's file builds on. Steps and schedules count updates.
agent:
  traits:  # what validation may assume
    regime: offline  # it learns from a fixed dataset
    actions: [continuous]  # kinds of action space it serves
    priorities: false  # it reports no error for each step
  batch_size: 256  # transitions in one update
  weight_decay: 0.0  # weight of the networks' summed squares in their losses
train:
  updates: 500_000  # the budget
  env_steps: 0  # nothing is collected
  warmup_steps: 0  # likewise
  updates_per_step: null  # likewise
  policy_lag: 0  # likewise
eval:
  every: 5000  # as Wu et al. (2019) evaluate
  episodes: 20  # likewise
  num_envs: 20  # all at once
