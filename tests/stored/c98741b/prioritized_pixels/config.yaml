seed: 0
run_dir: run
agent:
  _target_: rlhydra.agents.dqn.Dqn
  name: dqn
  traits:
    regime: off_policy
    priorities: true
    actions:
    - discrete
    masks: true
    fine_tunes: false
    networks:
    - critic
  batch_size: 16
  gamma: 0.9
  learning_rate: 0.001
  learning_rate_decay: false
  hidden:
  - 8
  tau: 1.0
  target_period: 50
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_steps: 4000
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
  id: null
  _target_: rlhydra.envs.examples.Catch
  kwargs:
    size: 5
  eval_kwargs: {}
  wrappers: []
  replayable: true
  curriculum: {}
  info_metrics:
    success: last
  label: null
  train_wrappers: []
  eval_wrappers: []
  action_repeat: 1
  own_process: false
  action_masks: true
  plain_bytes: false
buffer:
  _target_: rlhydra.buffers.proportional.PrioritizedBuffer
  traits:
    regime: off_policy
    priorities: true
  capacity: 100
  n_step: 2
  priority_exponent: 0.6
  importance_exponent: 0.4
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
  warmup_steps: 100
  num_envs: 2
  steps_per_iteration: 20
  episodes_per_iteration: null
  updates_per_step: 0.25
  policy_lag: 1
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
  num_envs: 100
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
