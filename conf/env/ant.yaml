defaults:
  - gym
  - _self_

id: Ant-v5  # the Gymnasium id
