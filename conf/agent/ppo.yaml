# @package _global_
# Proximal Policy Optimisation with a clipped objective (Schulman et al. 2017).
defaults:
  - override /buffer: rollout

agent:
  _target_: rlhydra.agents.ppo.Ppo  # the class to build
  name: ppo  # label in directory names and summaries
  traits:  # what validation may assume
    regime: on_policy  # it learns from fresh experience only
    actions: [continuous, discrete, composite]  # kinds of action space it serves
    masks: true  # it obeys action masks
    priorities: false  # it reports no error for each step
  batch_size: 64  # steps in one minibatch; null for the whole rollout
  gamma: 0.99  # discount
  gae_lambda: 0.95  # of generalised advantage estimation
  learning_rate: 3e-4  # Adam's
  learning_rate_decay: true  # linearly to 0 at the end of the budget
  hidden: [64, 64]  # layers of the actor and of the critic
  activation: tanh  # or relu
  orthogonal_init: true  # orthogonal weights, and a first policy that ignores its observation
  recurrent: false  # an LSTM in the actor and in the critic
  memory_size: 64  # units of each LSTM
  sequence_length: 20  # steps that an LSTM is trained over
  clip: 0.2  # how far the probability ratio may leave 1
  value_weight: 0.5  # of the critic's squared error in the loss
  entropy_weight: 0.0  # of the entropy bonus
  initial_log_std: 0.0  # of continuous actions, which are scaled to [-1, 1]
  squash_mean: false  # their mean goes through tanh, as in the actors of other agents
  gradient_clipping: 0.5  # largest norm of all gradients together; null for no clipping
  normalize_observations: true  # by running mean and variance; not images or Discrete parts
  normalize_rewards: true  # by the running deviation of the discounted return

train:
  warmup_steps: 0  # random actions would be off-policy
  num_envs: 8  # one network call serves them all
  steps_per_iteration: 2048  # the rollout, over all environments
  updates_per_step: null  # buffer.epochs sets the updates
  policy_lag: 0  # collect with the newest weights

eval:
  every: 50_000  # steps are cheap, so evaluate less often
