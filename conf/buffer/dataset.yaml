# A fixed dataset, for offline agents. Its keys are under dataset, in config.yaml.
_target_: rlhydra.buffers.dataset.DatasetBuffer  # the class to build
traits:  # what validation may assume
  regime: offline  # the agents that it serves
  priorities: false  # it needs no errors from the agent
