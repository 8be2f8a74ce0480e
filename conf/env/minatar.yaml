# MinAtar: env=minatar env.game=Breakout. Needs the minatar extra.
_target_: rlhydra.envs.suites.minatar.make  # with all six actions
label: MinAtar-${.game}  # in directories and reports
game: Breakout  # Asterix, Breakout, Freeway, Seaquest or SpaceInvaders
sticky_actions: 0.1  # chance that the last action is repeated
ramping: true  # games get harder as they go on
max_episode_steps: 10_000  # a good policy might never lose
