defaults:
  - gym
  - _self_

id: Hopper-v5  # the Gymnasium id
