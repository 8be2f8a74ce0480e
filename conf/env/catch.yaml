# A small task on pixels, with discrete actions.
_target_: rlhydra.envs.examples.Catch  # the class to build
info_metrics:
  success: last  # whether the ball was caught
