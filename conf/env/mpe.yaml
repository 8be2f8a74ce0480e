# Multi-agent particles: env=mpe env.task=simple_spread. Needs the mpe extra.
_target_: rlhydra.envs.suites.mpe.make  # a ParallelEnv of mpe2
label: ${.task}  # in directories and reports
task: simple_spread  # without its version
