_target_: gusts.Gusts  # any module on Python's path or in the working directory
info_metrics: {miss: last}  # how far the action is from the best one
