# A small task with a dict observation.
_target_: rlhydra.envs.examples.Reach  # the class to build
info_metrics:
  success: last  # whether the walk ended at the corner
