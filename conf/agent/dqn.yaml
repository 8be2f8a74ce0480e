# @package _global_
# Double DQN (van Hasselt et al. 2016) with a Huber loss. buffer.n_step sets n-step returns.
agent:
  _target_: rlhydra.agents.dqn.Dqn  # the class to build
  name: dqn  # label in directory names and summaries
  traits:  # what validation may assume
    regime: off_policy  # it learns from replay
    actions: [discrete]  # kinds of action space it serves
    masks: true  # it obeys action masks
    priorities: true  # it reports each step's error
    networks: [critic]  # it has no actor
  batch_size: 64  # transitions in one update
  gamma: 0.99  # discount
  normalize_observations: false  # by running mean and variance; not images or Discrete parts
  normalize_rewards: false  # by the running deviation of the discounted return
  learning_rate: 3e-4  # Adam's
  learning_rate_decay: false  # linearly to 0 at the end of the budget
  hidden: [256, 256]  # layers
  tau: 1.0  # share of the network that moves into its target
  target_period: 250  # updates between such moves
  epsilon_start: 1.0  # chance of a random action at first
  epsilon_end: 0.05  # and at last
  epsilon_steps: 100_000  # environment steps over which it falls, linearly
  gradient_clipping: 10.0  # largest norm of all gradients together; null for no clipping

train:
  updates_per_step: 0.25  # as usual for DQN
