defaults: [sac, _self_]  # SAC's keys, checks and tuned values

_target_: predicting.PredictingSac  # any module on Python's path or in the working directory
name: predicting  # label in directory names and summaries
predicts: x_velocity  # one of env.extras
