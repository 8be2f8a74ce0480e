# @package _global_
# As RL Zoo has it.
train:
  env_steps: 10_000_000  # 40 million frames
  steps_per_iteration: 1024  # 128 in each of 8 environments
  schedules:
    clip: {values: ["${agent.clip}", 0], at: [0, "${train.env_steps}"]}  # falls with the learning rate
buffer:
  epochs: 4  # passes over each rollout
network:
  share_encoder: true  # one Nature encoder
agent:
  hidden: []  # the encoder ends in 512 features
  batch_size: 256  # four minibatches
  learning_rate: 2.5e-4  # falls to 0
  clip: 0.1  # at first
  entropy_weight: 0.01  # keeps it exploring
  normalize_rewards: false  # they are clipped
eval:
  every: 250_000  # games are long
  episodes: 10  # whole games
logging:
  every: 20_000  # a few games
