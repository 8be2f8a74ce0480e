"""Steps a worker's training environments as one batch."""

import time
from collections.abc import Sequence

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.curriculum import levels_at
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.seeding import stream, training_episode_seed
from rlhydra.workers.actor import Actor
from rlhydra.workers.messages import Block, Collect, NeedsStates
from rlhydra.workers.play import Decision, State, Trace, play


class Collector:
    """`streams` are the numbers, within the run, of the rows of `envs`."""

    def __init__(self, config: Config, actor: Actor, envs: EnvBatch, streams: range) -> None:
        self._config = config
        self._actor = actor
        self._envs = envs
        self._streams = streams
        self._episodes = [0] * len(streams)  # how many each has begun
        # The run's step count when each episode of the current game began.
        self._began_at = [[0] for _ in streams]
        self._state = actor.blank_state(len(streams), greedy=None)
        self._next_iteration: int | None = None

    def collect(self, order: Collect) -> Block | NeedsStates:
        abandoned = 0
        if order.iteration != self._next_iteration:
            if order.states is None:
                return NeedsStates()
            abandoned = self._rebuild(order.states)
        started = time.perf_counter()
        if order.weights is not None:
            self._actor.load(order.weights)
        trace, summaries = self._play(order)
        self._next_iteration = order.iteration + 1
        segments = [self._segment(trace, row) for row in range(len(self._streams))]
        return Block(segments, summaries, abandoned, time.perf_counter() - started)

    def forget(self) -> None:
        """The next order starts from the learner's record of the environments."""
        self._next_iteration = None

    def _segment(self, trace: Trace, row: int) -> Segment:
        game = self._envs.game(row)
        *earlier, last = self._began_at[row] = self._began_at[row][-game.episodes :]
        return trace.segment(
            row,
            last_policy_state=[memory[row].copy() for memory in self._state],
            last_began_at=last,
            game_steps=0 if game.over else game.steps,
            earlier_began_at=earlier,
        )

    def _play(self, order: Collect) -> tuple[Trace, list[Summary]]:
        rng = stream(self._config.seed, "actions", self._streams[0], order.iteration)
        limits = [begun + order.count for begun in self._episodes]
        trace, summaries = Trace(order.count), []

        def decide(envs: EnvBatch, state: State) -> Decision:
            if not order.random:
                return self._actor.act(envs, state, rng)
            after = state and self._actor.act(envs, state, rng).state
            action = envs.spaces.action.sample(rng, len(envs), envs.allowed())
            return Decision(action, envs.spaces.action.to_env(action), after, {})

        def begin_next(row: int, step: int) -> None:
            if self._episodes[row] < limits[row]:
                self._episodes[row] += 1
                # With whole episodes, no worker knows how far the others have come.
                passed = 0 if order.whole_episodes else step * self._config.train.num_envs
                began_at = order.env_steps + passed * self._config.env.action_repeat
                self._began_at[row].append(began_at)
                self._begin(row, self._episodes[row] - 1, began_at)

        self._state = play(
            self._envs,
            decide,
            self._state,
            steps=None if order.whole_episodes else order.count,
            trace=trace,
            on_idle=begin_next,
            on_end=lambda row: summaries.append(self._envs.summary(row)),
        )
        return trace, summaries

    def _begin(self, row: int, episode: int, began_at: int) -> None:
        config = self._config
        seed = training_episode_seed(config.seed, self._streams[row], episode)
        self._envs.begin(row, seed, levels_at(config.env.curriculum, began_at))

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        """Brings the environments to `states`; returns how many episodes had to be abandoned."""
        self._envs.open(len(states))
        abandoned = 0
        for row, state in enumerate(states):
            self._episodes[row] = state.episodes
            self._began_at[row] = [*state.earlier_began_at, state.began_at]
            if state.actions:
                for memory, saved in zip(self._state, state.policy_state, strict=True):
                    memory[row] = saved
                if not (self._config.env.replayable and self._replay(row, state)):
                    self._envs.playing[row] = False
                    abandoned += 1
        return abandoned

    def _replay(self, row: int, state: EnvState) -> bool:
        """Takes the row through its game's actions; returns whether that led to the same place."""
        envs, starts = self._envs, list(self._began_at[row])
        for action in envs.spaces.action.to_env(np.concatenate(state.actions)):
            if not envs.playing[row]:
                if not starts:
                    return False
                self._begin(row, state.episodes - len(starts), starts.pop(0))
            envs.step([row], {row: action})
        reached = (leaf[row] for leaf in envs.observation)
        return not (starts or envs.game(row).over) and all(
            map(np.array_equal, reached, state.observation)
        )
