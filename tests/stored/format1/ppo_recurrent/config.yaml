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
  batch_size: 16
  sequence_length: 8
  gamma: 0.99
  gae_lambda: 0.95
  learning_rate: 0.0003
  learning_rate_decay: true
  hidden:
  - 8
  activation: tanh
  orthogonal_init: true
  recurrent: true
  memory_size: 4
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  initial_log_std: 0.0
  gradient_clipping: 0.5
  normalize_observations: true
  normalize_rewards: true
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
train:
  env_steps: 600
  warmup_steps: 0
  num_envs: 2
  steps_per_iteration: 100
  episodes_per_iteration: null
  updates_per_step: null
  policy_lag: 0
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
  tensorboard: false
  progress: true
  wandb:
    project: null
    entity: null
    mode: online
