# A hyperparameter search with Optuna's TPE sampler and median pruning.
_target_: hydra_plugins.rlhydra_sweepers.TuneSweeper  # the plugin
params: null  # a search space kept in a file, such as {agent.tau: "interval(0.001, 0.02)"}
trials: 40  # settings to try; raise it to go on with a finished search
parallel: 4  # trials under way at once
seeds: 3  # runs in one trial, whose mean is its score
metric: eval/return  # the evaluation metric to maximise
score: final  # its last value; auc, the mean height of its curve; or steps_to:VALUE, the fewest steps to that
startup_trials: 5  # complete trials that are sampled at random and needed before any pruning
warmup_evaluations: 1  # a trial's first evaluations, on which it is never pruned
finalists: 3  # best trials that are run again
final_seeds: 5  # fresh seeds for each finalist, which alone decide the winner
controller:  # this command itself, with compute=slurm
  job: false  # run it as a small job, so that you can log out
  partition: null  # of that job; null is the runs'
  time_minutes: null  # at its limit it is requeued; null is the runs'
  memory_gb: 2  # for that job
  sbatch: {}  # further sbatch options
