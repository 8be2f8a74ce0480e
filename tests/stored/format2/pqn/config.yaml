seed: 0
run_dir: run
agent:
  _target_: rlhydra.agents.pqn.Pqn
  name: pqn
  traits:
    regime: on_policy
    priorities: false
    actions:
    - discrete
    masks: true
    fine_tunes: false
    networks:
    - critic
  batch_size: 10
  gamma: 0.99
  q_lambda: 0.65
  learning_rate: 0.00025
  learning_rate_decay: true
  hidden:
  - 8
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_share: 0.5
  gradient_clipping: 10.0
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
  id: toy_envs:DriftByChoice-v0
  _target_: null
  kwargs: {}
  eval_kwargs:
    evaluation: true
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
  _target_: rlhydra.buffers.rollout.RolloutBuffer
  traits:
    regime: on_policy
    priorities: false
  epochs: 4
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
  share: null
train:
  env_steps: 600
  warmup_steps: 0
  num_envs: 2
  steps_per_iteration: 20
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
  stop_at: null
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
