# @package _global_
# Parallelised Q-Network (Gallici et al. 2024), with CleanRL's values for classic control.
defaults:
  - override /buffer: rollout

agent:
  _target_: rlhydra.agents.pqn.Pqn  # the class to build
  name: pqn  # label in directory names and summaries
  traits:  # what validation may assume
    regime: on_policy  # it learns from fresh experience only
    actions: [discrete]  # kinds of action space it serves
    masks: true  # it obeys action masks
    priorities: false  # it has no replay
    networks: [critic]  # it has no actor
  batch_size: 128  # steps in one minibatch; null for the whole rollout
  gamma: 0.99  # discount
  q_lambda: 0.65  # how far a return follows the rollout before it bootstraps
  normalize_observations: false  # by running mean and variance; not images or Discrete parts
  normalize_rewards: false  # by the running deviation of the discounted return
  learning_rate: 2.5e-4  # RAdam's
  learning_rate_decay: true  # linearly to 0 at the end of the budget
  hidden: [120, 84]  # layers, each with LayerNorm
  epsilon_start: 1.0  # chance of a random action at first
  epsilon_end: 0.05  # and at last
  epsilon_share: 0.5  # of the budget, over which it falls linearly
  gradient_clipping: 10.0  # largest norm of all gradients together; null for no clipping

buffer:
  epochs: 4  # passes over each rollout

train:
  warmup_steps: 0  # it begins at random anyway
  num_envs: 4  # one network call serves them all
  steps_per_iteration: 512  # the rollout, over all environments
  updates_per_step: null  # buffer.epochs sets the updates
  policy_lag: 0  # collect with the newest weights

eval:
  every: 50_000  # steps are cheap, so evaluate less often
