# Population-based training (Jaderberg et al. 2017), with Ray Tune's synchronous defaults.
_target_: hydra_plugins.rlhydra_sweepers.PbtSweeper  # the plugin
params: null  # ranges kept in a file, such as {agent.tau: "interval(0.001, 0.02)"}
population: 8  # members; those that the machine has no room for wait their turn
interval: null  # steps (offline: updates) in a generation; null is eval.every
metric: eval/return  # the number to maximise, from each member's last row of a generation
replaced_share: 0.25  # the worst this many copy one of the best this many; 0 leaves all alone
resample_chance: 0.25  # that a copied value is drawn again from its range
factors: [0.8, 1.2]  # otherwise one of these multiplies it; a choice moves to a neighbour
first: []  # other ranges for the first generation, such as ["agent.tau=interval(0.001,0.002)"]
controller:  # this command itself, with compute=slurm
  job: false  # run it as a small job, so that you can log out
  partition: null  # of that job; null is the runs'
  time_minutes: null  # at its limit it is requeued; null is the runs'
  memory_gb: 2  # for that job
  sbatch: {}  # further sbatch options
