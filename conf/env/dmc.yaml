# DeepMind Control, from states: env=dmc env.task=cheetah-run. Needs the dmc extra.
_target_: rlhydra.envs.suites.dmc.make  # through shimmy
label: ${.task}  # in directories and reports
task: cartpole-swingup  # DOMAIN-TASK
action_repeat: 2  # both count as steps, so an episode has 1,000
