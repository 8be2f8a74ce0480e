# The learner is one SLURM job, and submits a job for each worker when it starts.
defaults:
  - slurm
  - _self_

placement: slurm_distributed  # where learner and workers run
address: null  # interface (ib0), host name or IP at which workers reach the learner; null asks SLURM
meet_timeout: 3600  # seconds that the learner waits for a queued or pre-empted worker
learner_timeout: 120  # seconds without a sign of the learner after which a worker leaves
worker_job:  # each worker's resources; the keys above are the learner's
  partition: ${compute.partition}  # sbatch --partition
  account: ${compute.account}  # sbatch --account
  qos: ${compute.qos}  # sbatch --qos
  constraint: null  # not the learner's, which may ask for a GPU model
  time_minutes: ${compute.time_minutes}  # at its limit a worker is requeued
  cpus: 1  # for one worker
  memory_gb: 2  # for one worker
  setup: ${compute.setup}  # shell lines that run first
  sbatch: {}  # further sbatch options
