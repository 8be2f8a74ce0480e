# Replay that draws newer steps more often. Exactly reproducible.
defaults:
  - uniform
  - _self_

_target_: rlhydra.buffers.recent.RecentBuffer  # the class to build
recency: 1.0  # 0 is uniform; at 1, the newest quarter of the steps gets half of the draws
