defaults: [sac, _self_]  # SAC's keys, checks and tuned values

_target_: mean_target.MeanTargetSac  # any module on Python's path or in the working directory
name: mean_target  # label in directory names and summaries
pessimism: 0.5  # 1 takes the lower critic, as SAC does; 0 takes the mean
