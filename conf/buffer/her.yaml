# Hindsight replay, for a Dict observation with achieved_goal and desired_goal, and compute_reward.
_target_: rlhydra.buffers.hindsight.HindsightBuffer  # the class to build
traits:  # what validation may assume
  regime: off_policy  # the agents that it serves
  priorities: false  # it needs no errors from the agent
capacity: 1_000_000  # steps kept; the oldest leave first
relabel_share: 0.8  # of each batch, whose goal becomes one that its episode went on to reach
