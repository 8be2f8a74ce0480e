# A ring of steps in the learner's memory. Exactly reproducible.
_target_: rlhydra.buffers.uniform.UniformBuffer  # the class to build
traits:  # what validation may assume
  regime: off_policy  # the agents that it serves
  priorities: false  # it needs no errors from the agent
capacity: 1_000_000  # steps kept; the oldest leave first
n_step: 1  # rewards summed before the target bootstraps
