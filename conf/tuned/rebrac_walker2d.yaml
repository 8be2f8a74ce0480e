# @package _global_
# The paper's, for D4RL's walker2d-medium.
agent:
  actor_penalty: 0.05  # a walker falls when it strays from the data
  critic_penalty: 0.1  # likewise
