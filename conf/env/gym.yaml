# Any Gymnasium environment: env=gym env.id=ID
id: ???  # a Gymnasium id; module:Id imports the module first
kwargs: {}  # arguments of gymnasium.make, such as max_episode_steps
eval_kwargs: {}  # laid over kwargs for evaluation
wrappers: []  # innermost first, each {_target_: module.Class, argument: value}
replayable: true  # the same seed and actions give the same episode; false for hardware
