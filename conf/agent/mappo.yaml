# @package _global_
# MAPPO (Yu et al. 2022): PPO for several agents, whose critic also sees the whole state.
defaults:
  - ppo
  - _self_

agent:
  name: mappo  # label in directory names and summaries

network:
  critic:
    observes: [observation, state]  # the agent's own, and env.state() or else everyone's
