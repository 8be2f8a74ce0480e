# @package _global_
# tuned=none: the agent's plain defaults.
