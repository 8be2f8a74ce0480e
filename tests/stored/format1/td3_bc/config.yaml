seed: 0
run_dir: run
agent:
  _target_: rlhydra.agents.td3_bc.Td3Bc
  name: td3_bc
  traits:
    regime: offline
    priorities: false
    actions:
    - continuous
  batch_size: 16
  alpha: 2.5
  gamma: 0.99
  learning_rate: 0.0003
  actor_learning_rate: 0.0003
  weight_decay: 0.0
  hidden:
  - 8
  critics: 2
  tau: 0.005
  policy_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  normalize_observations: true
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
  _target_: rlhydra.buffers.dataset.DatasetBuffer
  traits:
    regime: offline
    priorities: false
dataset:
  path: data.npz
  id: null
  n_train: null
  shuffle_steps: 0
  use_run_seed: false
  validation_share: 0.25
  max_episode_steps: null
  clip_actions: false
train:
  env_steps: 0
  warmup_steps: 0
  num_envs: 2
  steps_per_iteration: 100
  episodes_per_iteration: null
  updates_per_step: null
  policy_lag: 0
  updates: 600
  target_return: null
  target_evaluations: 2
eval:
  every: 300
  episodes: 3
  num_envs: 20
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
  tensorboard: false
  progress: true
  wandb:
    project: null
    entity: null
    mode: online
