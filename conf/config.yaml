defaults:
  - _self_
  - buffer: uniform
  - compute: local
  - network: mlp
  - intrinsic: null  # a learned bonus for exploration, such as rnd
  - agent: sac
  - env: pendulum
  # Values that suit this agent on this task, also for files that derive from either.
  # tuned=none leaves them out.
  - optional tuned: ${agent}_${env}
  - experiment: null  # a whole recipe, laid over everything above
  - override hydra/sweeper: grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0  # every random draw of the run derives from it
run_dir: null  # an existing one is resumed; null makes a new one under outputs/
allow: []  # risks to train with all the same; the refusal of each one gives its name

env:  # a file of the env group sets id or _target_, and whatever else it needs
  id: null  # a Gymnasium id; module:Id imports the module first
  _target_: null  # or a class or function that makes a Gymnasium or TF-Agents environment
  label: null  # the task's name in directories and reports; null is the id or the class's name
  kwargs: {}  # arguments of gymnasium.make, such as max_episode_steps, or of the _target_
  eval_kwargs: {}  # laid over kwargs for evaluation
  wrappers: []  # innermost first, each {_target_: module.Class, argument: value}
  train_wrappers: []  # outside those, in training only, such as reward clipping
  eval_wrappers: []  # likewise in evaluation only
  action_repeat: 1  # steps that each action lasts; all of them count as steps of the run
  action_masks: true  # obey a mask that the environment offers
  own_process: false  # a process for each instance, for simulators that cannot share one
  vector: false  # a worker's environments are one Gymnasium VectorEnv; a _target_ is given num_envs
  python: null  # another interpreter to make it in, or a script that starts one; it needs only Gymnasium
  opponent: self  # in a PettingZoo game, who has the other seats: self, random or a run's path
  plain_bytes: false  # as format 1: divide images by 255 whatever their bounds; its choice of axes
  replayable: true  # the same seed and actions give the same episode; false for hardware
  curriculum: {}  # NAME: {values: [...], at: [env steps]} or {range: [low, high], at: [...]}
  extras: []  # keys of a step's info that an update finds in batch.extras; a.b is b within a
  info_metrics: {}  # KEY of a step's info: last, mean, sum or max over an episode

dataset:  # to learn from, instead of the environment or beside it
  path: null  # Minari, D4RL HDF5, a BRAC checkpoint or .npz; the format is detected
  id: null  # or a Minari dataset that has been downloaded
  share: null  # of each batch, in a run that also collects; null draws from both as from one pool
  n_train: null  # use only this many transitions, the first after shuffling
  shuffle_steps: 0  # shuffle blocks of this many transitions; 0 keeps the order
  use_run_seed: false  # shuffle and split by the run's seed instead of by 0
  validation_share: 0.0  # of the episodes, held out for a validation loss
  max_episode_steps: null  # the length of whole episodes, for files that do not mark time-outs
  timeouts_in_terminals: null  # whether a file sets terminals at time-outs too; null refuses one that seems to
  clip_actions: false  # clip actions that are out of bounds instead of refusing them
  discrete_actions: null  # with env=none; null takes a column of integers as discrete
  episode_terminals: true  # read d3rlpy's array of that name as the ends of episodes

init:  # begin from another run's weights
  run: null  # its directory
  policy: latest  # its newest checkpoint; best or a snapshot's number hold only the networks that act
  parts: null  # such as [actor] or [encoder]; null is every network that both agents have
  replay: false  # bring its replay along

train:
  env_steps: 1_000_000  # the budget, rounded up to a multiple of num_envs
  updates: null  # the budget of an offline run
  pretrain_updates: 0  # on the dataset, before the first step of a run that also collects
  stop_at: null  # finish here, though decays aim at the budget; raise it to go on as if unbroken
  target_return: null  # finish early once evaluations reach this return
  target_evaluations: 2  # how many in a row must reach it
  warmup_steps: 5000  # steps before the first update, at random unless the policy is trained; part of the budget
  num_envs: ${compute.workers}  # environments over all workers
  steps_per_iteration: 50  # steps collected between rounds of updates; offline, the updates in a round
  episodes_per_iteration: null  # whole episodes instead of those steps; a multiple of num_envs
  updates_per_step: 1.0  # gradient updates that one environment step pays for
  policy_lag: 1  # age of the collecting weights in iterations; 1 overlaps collecting and learning
  reward_scale: 1.0  # multiplies the rewards that are learned from; episode_range makes a dataset's returns span 1,000
  reward_shift: 0.0  # is then added to them; reported returns stay raw
  schedules: {}  # NAME: {values: [...], at: [steps]} for the float agent.NAME, linear in between
  compiler: auto  # xla compiles the loop of updates, graph does not; auto takes xla for small networks; eager is plain Python
  eager_from: null  # in a copy of a stored run, updates are plain Python from this one on
  precision: float32  # bfloat16 for the large matrix products and convolutions of updates
  collect_in_numpy: true  # for policies that allow it; faster than TensorFlow, with other noise

eval:
  every: 10_000  # steps (offline: updates) between greedy evaluations; 0 means only at the end
  episodes: 10  # episodes in one evaluation
  num_envs: 10  # most episodes that one worker plays side by side
  max_episode_steps: 100_000  # waiting for the end of a longer episode fails the run
  opponent: null  # as env.opponent; null is random in a game, and self in a team
  follow_curriculum: false  # evaluate at the current levels instead of the final ones

checkpoint:
  every_seconds: 300  # also saved at the end and on a stop signal
  policy_snapshots: false  # keep the policy of every evaluation, as policy/STEP
  code: true  # keep a snapshot of your modules, which queued runs and `rlhydra rerun` use

logging:
  every: 1000  # steps (offline: updates) between rows of metrics.jsonl
  tensorboard: true  # mirror the rows into tensorboard/
  progress: true  # a bar on a terminal, plain lines elsewhere
  wandb:  # Weights & Biases, which needs the wandb extra
    project: null  # mirror the rows into this project
    entity: null  # a team; null is the account's default
    mode: online  # or offline, for `wandb sync` later

intrinsic: {}  # your own bonus: {_target_: a subclass of rlhydra.agents.intrinsic.Intrinsic, ...}

callbacks: {}  # NAME: {_target_: a subclass of rlhydra.Callback, argument: value}; null for none

redact:  # a value whose key or variable is named like a token, an API key or a password is a secret
  also: []  # further keys and variables that hold secrets, such as env.kwargs.login
  never: []  # those that hold none, whatever their name

hydra:
  # rlhydra makes and fills the run directory itself, once the config has proved valid.
  output_subdir: null
  run:
    dir: .  # any other is the run_dir
  sweep:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S_sweep_%f}
    subdir: ${..job.num}  # while it is this, our sweepers name each run after its values
  job:
    chdir: false
  help:
    app_name: rlhydra
    header: Train a reinforcement-learning agent, as in `python -m rlhydra.train agent=sac env=halfcheetah`.
