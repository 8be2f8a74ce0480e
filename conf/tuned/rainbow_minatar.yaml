# @package _global_
# Beside DQN's values, which it inherits.
agent:
  lowest_return: 0.0  # no reward is negative
  highest_return: 50.0  # discounted returns stay below it
