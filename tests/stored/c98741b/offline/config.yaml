seed: 0
run_dir: run
agent:
  _target_: rlhydra.agents.iql.Iql
  name: iql
  traits:
    regime: offline
    priorities: false
    actions:
    - continuous
    masks: false
    fine_tunes: true
    networks:
    - actor
    - critic
  batch_size: 16
  gamma: 0.99
  learning_rate: 0.0003
  actor_learning_rate: 0.0003
  weight_decay: 0.0
  hidden:
  - 8
  expectile: 0.7
  inverse_temperature: 3.0
  critics: 2
  tau: 0.005
  target_period: 1
  actor_learning_rate_decay: true
  first_form: false
network:
  kind: mlp
  activation: null
  layer_norm: null
  encoder: {}
  torso: {}
  share_encoder: false
  image_layout: null
  actor:
    kind: null
    activation: null
    layer_norm: null
    encoder: {}
    torso: {}
  critic:
    kind: null
    activation: null
    layer_norm: null
    encoder: {}
    torso: {}
env:
  id: toy_envs:Drift-v0
  _target_: null
  kwargs: {}
  eval_kwargs: {}
  wrappers: []
  replayable: true
  curriculum: {}
  info_metrics: {}
  label: null
  train_wrappers: []
  eval_wrappers: []
  action_repeat: 1
  own_process: false
  action_masks: true
  plain_bytes: false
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
  validation_share: 0.0
  max_episode_steps: null
  clip_actions: false
  discrete_actions: null
  episode_terminals: true
  share: null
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
  schedules: {}
  compiler: graph
  precision: float32
  collect_in_numpy: true
  reward_scale: episode_range
  reward_shift: 0.0
  pretrain_updates: 0
  stop_at: null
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
  code: true
logging:
  every: 100
  tensorboard: false
  progress: true
  wandb:
    project: null
    entity: null
    mode: online
callbacks: {}
init:
  run: null
  policy: latest
  parts: null
  replay: false
