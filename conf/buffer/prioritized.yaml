# Replay that draws transitions with large TD errors more often. Exactly reproducible.
_target_: rlhydra.buffers.prioritized.PrioritizedBuffer  # the class to build
traits:  # what validation may assume
  regime: off_policy  # the agents that it serves
  priorities: true  # it needs each item's error from the agent
capacity: 1_000_000  # steps kept; the oldest leave first
n_step: 1  # rewards summed before the target bootstraps
priority_exponent: 0.6  # an item's chance grows with its error to this power; 0 is uniform
importance_exponent: 0.4  # how far weights undo that bias at first; rises to 1 over the budget
