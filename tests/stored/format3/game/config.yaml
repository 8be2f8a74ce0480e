seed: 0
run_dir: run
agent:
  _target_: rlhydra.agents.ppo.Ppo
  name: ppo
  traits:
    regime: on_policy
    priorities: false
    actions:
    - continuous
    - discrete
    - composite
    masks: true
    fine_tunes: false
    tensorflow: true
    networks:
    - actor
    - critic
  batch_size: 16
  sequence_length: 20
  normalize_observations: true
  normalize_rewards: true
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: 0.0003
  learning_rate_decay: true
  hidden:
  - 8
  activation: tanh
  orthogonal_init: true
  recurrent: false
  memory_size: 64
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  initial_log_std: 0.0
  gradient_clipping: 0.5
  squash_mean: false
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
    observes: null
  critic:
    kind: null
    activation: null
    layer_norm: null
    encoder: {}
    torso: {}
    observes: null
env:
  id: null
  _target_: team_envs.Nim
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
  extras: []
  python: null
  vector: false
  opponent: self
buffer:
  _target_: rlhydra.buffers.rollout.RolloutBuffer
  traits:
    regime: on_policy
    priorities: false
  epochs: 10
dataset:
  path: null
  id: null
  n_train: null
  shuffle_steps: 0
  use_run_seed: false
  validation_share: 0.0
  max_episode_steps: null
  clip_actions: false
  discrete_actions: null
  episode_terminals: true
  timeouts_in_terminals: null
  share: null
train:
  env_steps: 240
  warmup_steps: 0
  num_envs: 2
  steps_per_iteration: 30
  episodes_per_iteration: null
  updates_per_step: null
  policy_lag: 0
  updates: null
  target_return: null
  target_evaluations: 2
  schedules: {}
  compiler: graph
  precision: float32
  collect_in_numpy: true
  reward_scale: 1.0
  reward_shift: 0.0
  pretrain_updates: 0
  stop_at: 120
eval:
  every: 120
  episodes: 4
  num_envs: 10
  max_episode_steps: 100000
  follow_curriculum: false
  opponent: null
compute:
  placement: inprocess
  workers: 1
  cores: null
  strategy: none
  replicas: null
checkpoint:
  every_seconds: 300.0
  policy_snapshots: false
  code: false
logging:
  every: 60
  tensorboard: false
  progress: true
  wandb:
    project: null
    entity: null
    mode: online
callbacks: {}
allow: []
redact:
  also: []
  never: []
env_set: {}
init:
  run: null
  policy: latest
  parts: null
  replay: false
