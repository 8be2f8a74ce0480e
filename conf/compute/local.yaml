# The learner in this process and each worker in its own, joined by a socket that only your user can reach.
defaults:
  - inprocess
  - _self_

placement: local  # where learner and workers run
worker_restarts: 3  # dead or hung workers that are replaced before the run fails
worker_timeout: 300  # seconds without one environment step after which a worker counts as hung
