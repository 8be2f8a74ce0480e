# MiniGrid: env=minigrid env.id=MiniGrid-DoorKey-5x5-v0. Needs the minigrid extra.
wrappers:
  - _target_: rlhydra.envs.suites.minigrid.Symbols  # one-hot cells, without the mission's text
