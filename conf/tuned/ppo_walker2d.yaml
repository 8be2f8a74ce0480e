# @package _global_
agent:
  batch_size: 128  # half as many updates, which saves time
  initial_log_std: -0.5  # gentler first actions keep it upright
