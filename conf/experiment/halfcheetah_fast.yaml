# @package _global_
# A running cheetah in the least wall time. Default SAC is slower to get there, but ends higher.
defaults:
  - override /agent: sac
  - override /env: halfcheetah

agent:
  hidden: [128, 128]  # with the batch, a quarter of the default update's time
  batch_size: 128  # half the default
  learning_rate: 2e-3  # twice the tuned one
  gamma: 0.97  # a short horizon is enough for a gait, and is learned sooner
  tau: 0.02  # so that values travel faster
  initial_temperature: 0.2  # spares the wait for it to fall
train:
  env_steps: 100_000  # about twice what a return of 4,000 takes
  warmup_steps: 10_000  # they cost a second; with 2,000 a seed now and then stalls at a poor gait
  num_envs: 4  # one network call serves them all
  steps_per_iteration: 100  # 25 in each environment
  updates_per_step: 0.5  # steps are cheaper than updates here
eval:
  every: 2500  # as benchmarks/race.py evaluates its peer
  episodes: 3  # likewise
