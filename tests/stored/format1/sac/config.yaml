seed: 0
run_dir: ./st
agent:
  _target_: rlhydra.agents.sac.Sac
  name: sac
  traits:
    regime: off_policy
    priorities: true
    actions:
    - continuous
  batch_size: 16
  sequence_length: 20
  gamma: 0.99
  learning_rate: 0.0003
  hidden:
  - 16
  recurrent: false
  memory_size: 64
  tau: 0.005
  target_period: 1
  reward_scale: 1.0
  gradient_clipping: null
  initial_temperature: 1.0
  target_entropy: null
env:
  id: toy_envs:Drift-v0
  _target_: null
  kwargs: {}
  eval_kwargs:
    evaluation: true
  wrappers: []
  replayable: true
  curriculum: {}
  info_metrics: {}
buffer:
  _target_: rlhydra.buffers.uniform.UniformBuffer
  traits:
    regime: off_policy
    priorities: false
  capacity: 1000000
  n_step: 1
dataset:
  path: null
  id: null
  n_train: null
  shuffle_steps: 0
  use_run_seed: false
  validation_share: 0.0
  max_episode_steps: null
  clip_actions: false
train:
  env_steps: 600
  warmup_steps: 100
  num_envs: 2
  steps_per_iteration: 20
  episodes_per_iteration: null
  updates_per_step: 1.0
  policy_lag: 1
  updates: null
  target_return: null
  target_evaluations: 2
eval:
  every: 300
  episodes: 3
  num_envs: 10
  max_episode_steps: 100000
  follow_curriculum: false
compute:
  placement: inprocess
  workers: 1
  cores: null
  strategy: none
  replicas: null
checkpoint:
  every_seconds: 300.0
  policy_snapshots: false
logging:
  every: 100
  tensorboard: true
  progress: true
