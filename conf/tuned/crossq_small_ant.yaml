# @package _global_
defaults:
  - crossq_small_walker2d
  - _self_

agent:
  initial_temperature: 0.02  # noisy actions cost the ant more than it earns
