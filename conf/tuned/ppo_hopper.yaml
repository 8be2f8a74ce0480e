# @package _global_
agent:
  batch_size: 128  # half as many updates, which saves time
  gamma: 0.995  # a fall is decided long before it comes
  gae_lambda: 0.97  # likewise
  initial_log_std: -0.5  # gentler first actions keep it upright
