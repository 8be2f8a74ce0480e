# One iteration's experience, for on-policy agents.
_target_: rlhydra.buffers.rollout.RolloutBuffer  # the class to build
traits:  # what validation may assume
  regime: on_policy  # the agents that it serves
  priorities: false  # it needs no errors from the agent
epochs: 10  # passes over each rollout, in minibatches of agent.batch_size
