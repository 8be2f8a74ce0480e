# The learner in this process and each worker in its own, joined by Reverb on loopback.
defaults:
  - inprocess
  - _self_

placement: local  # where learner and workers run
worker_restarts: 3  # dead or hung workers that are replaced before the run fails
worker_timeout: 300  # seconds without one environment step after which a worker counts as hung
