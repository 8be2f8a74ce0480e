# DeepMind Control, from pixels: env=dmc_pixels env.task=cheetah-run. Needs the dmc extra.
_target_: rlhydra.envs.suites.dmc.make  # through shimmy
label: ${.task}-pixels  # in directories and reports
task: cartpole-swingup  # DOMAIN-TASK
action_repeat: 4  # all count as steps, so an episode has 1,000
wrappers:
  - _target_: rlhydra.envs.suites.dmc.Pixels  # instead of the state
    size: 84  # pixels on each side
    frames: 3  # pictures in an observation
