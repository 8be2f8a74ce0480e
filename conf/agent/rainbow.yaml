# @package _global_
# Rainbow (Hessel et al. 2018). buffer.n_step=1 and buffer.priority_exponent=0 switch off its other parts.
defaults:
  - dqn
  - override /buffer: prioritized
  - _self_

agent:
  _target_: rlhydra.agents.rainbow.Rainbow  # the class to build
  name: rainbow  # label in directory names and summaries
  categorical: true  # learn a distribution of returns (C51)
  atoms: 51  # evenly spaced returns that it spreads its mass over
  lowest_return: -10.0  # the first of them; they must cover the discounted returns
  highest_return: 10.0  # the last
  dueling: true  # a state's value plus each action's advantage
  noisy: true  # explore by noise on the torso's weights, and leave the keys of epsilon unused
  noise_scale: 0.5  # of the noise's first deviation

buffer:
  n_step: 3  # the paper's
  priority_exponent: 0.5  # the paper's
