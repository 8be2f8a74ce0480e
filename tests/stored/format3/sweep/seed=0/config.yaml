seed: 0
run_dir: sweep/seed=0
agent:
  _target_: rlhydra.agents.sac.Sac
  name: sac
  traits:
    regime: off_policy
    priorities: true
    actions:
    - continuous
    masks: false
    fine_tunes: false
    tensorflow: true
    networks:
    - actor
    - critic
  batch_size: 16
  sequence_length: 20
  gamma: 0.99
  learning_rate: 0.0003
  hidden:
  - 8
  recurrent: false
  memory_size: 64
  tau: 0.005
  target_period: 1
  reward_scale: 1.0
  gradient_clipping: null
  initial_temperature: 1.0
  target_entropy: null
  critics: 2
  critics_in_target: 2
  actor_value: lowest
  entropy_in_target: true
  policy_delay: 1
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
  extras: []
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
  discrete_actions: null
  episode_terminals: true
  timeouts_in_terminals: null
  share: null
train:
  env_steps: 200
  warmup_steps: 100
  num_envs: 1
  steps_per_iteration: 50
  episodes_per_iteration: null
  updates_per_step: 1.0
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
  every: 10000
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
  code: false
logging:
  every: 1000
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
