# An Atari game: env=atari env.game=Pong. Scores are whole games' own. Needs the atari extra.
_target_: rlhydra.envs.suites.atari.make  # grey 84x84 pictures
label: ${.game}  # in directories and reports
game: Pong  # as in ALE/Pong-v5
sticky_actions: 0.25  # chance that a frame repeats the action before it; 0 as in NoFrameskip-v4
frame_skip: 4  # frames in a step, which counts once
frame_stack: 4  # pictures in an observation
noop_max: 30  # most frames of doing nothing at a game's start
train_wrappers:
  - _target_: rlhydra.envs.suites.atari.SignOfReward  # rewards of -1, 0 and 1
  - _target_: rlhydra.envs.suites.atari.EpisodeForEachLife  # if the next key says so
    enabled: ${env.episodic_life}  # a lost life ends a training episode
episodic_life: false  # a lost life ends a training episode, and the game goes on
