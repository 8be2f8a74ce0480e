# A small task that only a policy with memory can solve.
_target_: rlhydra.envs.examples.Recall  # the class to build
info_metrics:
  success: last  # whether the answer was right
