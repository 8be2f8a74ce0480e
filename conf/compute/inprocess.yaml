# Learner and workers take turns in one process: for debuggers, and for one run per core.
placement: inprocess  # where learner and workers run
workers: 1  # groups of environments, each stepped as one batch
cores: null  # cores the run may keep busy; null is all that this process may use
strategy: none  # mirrored splits each batch over several devices
replicas: null  # devices to mirror on; null is every GPU; without a GPU, logical CPU devices
