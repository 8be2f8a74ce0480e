# @package _global_
# The paper's, for D4RL's halfcheetah-medium.
agent:
  actor_penalty: 0.001  # a tenth of the default
