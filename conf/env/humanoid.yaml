defaults:
  - gym
  - _self_

id: Humanoid-v5  # the Gymnasium id
