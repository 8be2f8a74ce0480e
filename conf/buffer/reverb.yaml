# A Reverb table. Reverb's sampler takes no seed, so two runs differ.
_target_: rlhydra.buffers.reverb.ReverbBuffer  # the class to build
traits:  # what validation may assume
  regime: off_policy  # the agents that it serves
  priorities: false  # it needs no errors from the agent
capacity: 1_000_000  # steps kept; the oldest leave first
n_step: 1  # rewards summed before the target bootstraps
