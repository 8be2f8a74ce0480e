# Every combination of the swept values, side by side.
_target_: hydra_plugins.rlhydra_sweepers.GridSweeper  # the plugin
params: null  # a sweep kept in a file, such as {seed: "range(5)"}; the command line wins
