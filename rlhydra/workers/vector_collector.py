"""Collects from a vector environment, and brings one back to where a lost worker's stood."""

from collections.abc import Sequence

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.episodes import EnvState
from rlhydra.envs.vector_batch import VectorBatch
from rlhydra.seeding import draw_seed, stream
from rlhydra.workers.collector import Collector
from rlhydra.workers.messages import Block, Collect


class VectorCollector(Collector[VectorBatch]):
    """Rows with seeds of their own are rebuilt from their actions, and others from a saved state.

    Neither costs more as the run goes on.
    """

    def _answer(self, order: Collect) -> Block:
        envs = self._envs
        # Every row is to make a step, though it may need one to reset.
        waits = envs.resets_by_stepping and bool((envs.terminated | envs.truncated).any())
        seed = draw_seed(stream(self._config.seed, "batch", self._streams[0], order.iteration))
        with envs.drawing_from(seed):
            trace, summaries = self._play(order, max(order.count, 1 + waits), self._begin)
        segments = trace.segments()
        for row, segment in enumerate(segments if self._state else ()):
            segment.last_policy_state = self._memories(row)
        if envs.seeds_rows:
            for segment, steps in zip(segments, (envs.steps * envs.playing).tolist(), strict=True):
                segment.game_steps = steps
        elif trusts_its_state(self._config):
            segments[0].batch = envs.state()
        return Block(segments, summaries)

    def _begin(self, rows: Sequence[int], step: int) -> None:
        envs, episodes = self._envs, self._episodes
        if envs.seeds_rows:
            envs.begin(rows, [self._seed(row, episodes[row]) for row in rows])
            for row in rows:
                episodes[row] += 1
        elif envs.is_seeded:
            envs.go_on(rows)
        else:
            envs.seed(self._seed(0, episodes[0]))

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        with self._envs.drawing_from(0):
            if self._envs.seeds_rows:
                return self._replay(states)
            saved = states[0].batch
            if saved and trusts_its_state(self._config) and self._envs.load(saved):
                return 0
        return sum(state.episodes > 0 for state in states)

    def _replay(self, states: Sequence[EnvState]) -> int:
        """Each row begins so late that all end together. Until then it copies the longest."""
        envs = self._envs
        pasts = {row: np.concatenate(s.actions) for row, s in enumerate(states) if s.actions}
        if not (pasts and self._config.env.replayable):
            return len(pasts)
        seeds = {row: self._seed(row, states[row].episodes - 1) for row in pasts}
        longest = max(pasts, key=lambda row: len(pasts[row]))
        actions = np.repeat(pasts[longest][:, None], len(envs), 1)
        starts: dict[int, list[int]] = {}
        for row, past in pasts.items():
            actions[-len(past) :, row] = past
            starts.setdefault(len(actions) - len(past), []).append(row)
        every = list(range(len(envs)))
        envs.begin(every, [seeds[longest]] * len(envs))
        for step, action in enumerate(actions):
            if rows := starts.get(step):
                envs.begin(rows, [seeds[row] for row in rows])
            if not envs.playing.all():  # an episode has ended sooner than it did
                envs.open(len(envs))
                return len(pasts)
            envs.step(every, envs.spaces.action.to_env(action))
        for row, state in enumerate(states):
            reached = (leaf[row] for leaf in envs.observation)
            envs.playing[row] &= row in pasts and all(
                map(np.array_equal, reached, state.observation)
            )
        return len(pasts) - int(envs.playing.sum())


def trusts_its_state(config: Config) -> bool:
    return config.env.replayable and "unreplayable_env" not in config.allow
