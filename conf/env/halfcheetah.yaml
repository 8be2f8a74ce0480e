defaults:
  - gym
  - _self_

id: HalfCheetah-v5  # the Gymnasium id
