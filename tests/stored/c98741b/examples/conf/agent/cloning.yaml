defaults: [td3, _self_]  # TD3's keys, checks and tuned values

_target_: cloning.CloningTd3  # any module on Python's path or in the working directory
name: cloning  # label in directory names and summaries
cloning_weight: 0.1  # of the squared distance to the replayed action
