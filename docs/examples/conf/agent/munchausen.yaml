# @package _global_
defaults: [dqn, _self_]

agent:
  _target_: munchausen.MunchausenDqn
  name: munchausen
  alpha: 0.9  # of the bonus; it is derived for buffer.n_step=1
  temperature: 0.03  # of the policy that the values imply
