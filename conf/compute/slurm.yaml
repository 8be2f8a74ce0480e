# One SLURM job for each run, with learner and workers on its node. A sweep is a job array.
defaults:
  - local
  - _self_

placement: slurm  # where learner and workers run
cluster: null  # one name, at a site with several clusters; null is this machine's
partition: null  # null leaves this and the next three to the site's defaults
account: null  # sbatch --account
qos: null  # sbatch --qos
constraint: null  # sbatch --constraint
time_minutes: 720  # of one job; a run that needs longer saves and is requeued
cpus: 2  # for the job
gpus: 0  # for the learner
memory_gb: 4  # for the job; null leaves it to the site's default
setup: []  # shell lines that run first, such as module loads
sbatch: {}  # further sbatch options, such as compute.sbatch.exclude=node7
signal_seconds: 120  # how long before the time limit a run is told to save
max_parallel: 64  # most runs of a sweep that run at once
runs_per_job: 1  # runs that share one job's cpus, gpus and memory
max_queued: null  # most jobs of yours that the site takes at once; null goes by SLURM's refusal
retries: 2  # how often a learner that crashes is started again
wait: false  # follow the jobs, and exit with their result
dry_run: false  # print the sbatch script and submit nothing
