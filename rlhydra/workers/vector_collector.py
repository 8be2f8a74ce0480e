"""Collects from a vector environment, and brings one back to where a lost worker's stood."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.envs.hazards import Hazard
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.vector_batch import VectorBatch
from rlhydra.errors import ConfigError, EnvError
from rlhydra.seeding import draw_seed, stream
from rlhydra.workers.actor import Actor
from rlhydra.workers.collector import Collector
from rlhydra.workers.messages import Block, Collect
from rlhydra.workers.play import Decision, State

_TRIED_ROWS, _TRIED_STEPS, _MOST_TRIED_ORDERS = 3, 25, 60


class VectorCollector(Collector[VectorBatch]):
    """Rows with seeds of their own are rebuilt from their actions, and others from a saved state.

    Neither costs more as the run goes on.
    """

    def _answer(self, order: Collect) -> tuple[list[Segment], list[Summary]]:
        envs, rows = self._envs, range(len(self._streams))
        # Every row is to make a step, though it may need one to reset.
        waits = envs.resets_by_stepping and bool((envs.terminated | envs.truncated).any())
        seed = draw_seed(stream(self._config.seed, "batch", self._streams[0], order.iteration))
        with envs.drawing_from(seed):
            trace, summaries = self._play(order, max(order.count, 1 + waits), self._begin)
        segments = [trace.segment(row, last_policy_state=self._memories(row)) for row in rows]
        if envs.seeds_rows:
            for segment, steps in zip(segments, (envs.steps * envs.playing).tolist(), strict=True):
                segment.game_steps = steps
        elif _trusts_its_state(self._config):
            segments[0].batch = envs.state()
        return segments, summaries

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
            if saved and _trusts_its_state(self._config) and self._envs.load(saved):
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


def try_resuming(config: Config, spaces: Spaces) -> None:
    """Refuses a vector environment that would not go on exactly, unless that is allowed."""
    if not _trusts_its_state(config):
        return
    with (
        closing(VectorBatch(config, spaces, evaluation=False)) as unbroken,
        closing(VectorBatch(config, spaces, evaluation=False)) as resumed,
    ):
        try:
            if all(_equal(*blocks) for blocks in _blocks_after_a_break(config, unbroken, resumed)):
                return
        except EnvError as error:
            raise ConfigError(f"env.vector=true: {error}") from None
        cure = (
            "Each row must draw from its own self.np_random, and not from a global generator."
            if unbroken.seeds_rows
            else "Its attributes hold only part of its state. Give it get_state(), which returns "
            "all of that as numbers and arrays, and set_state(state). If it allows neither, set "
            "env.replayable=false, and a resume begins new episodes."
        )
    problem = f"{config.env.name} cannot be brought back to where it was, so a resume would differ."
    Hazard("unreplayable_env", problem, cure).refuse(config)


def _trusts_its_state(config: Config) -> bool:
    return config.env.replayable and "unreplayable_env" not in config.allow


def _blocks_after_a_break(config: Config, *batches: VectorBatch) -> Iterator[list[Block]]:
    """From both, until episodes have begun since the break, which shows a hidden generator."""
    collectors = [VectorCollector(config, _NoPolicy(), b, range(_TRIED_ROWS)) for b in batches]
    states = [EnvState() for _ in range(_TRIED_ROWS)]

    def collect(collector: VectorCollector, iteration: int) -> Block:
        block = collector.collect(Collect(iteration, 0, _TRIED_STEPS, False, None, True, states))
        assert isinstance(block, Block)
        return block

    for state, segment in zip(states, collect(collectors[0], 0).segments, strict=True):
        state.advance(segment)
    for iteration in range(1, _MOST_TRIED_ORDERS):
        yield (blocks := [collect(collector, iteration) for collector in collectors])
        if batches[0].seeds_rows or any(one.first[:-1].any() for one in blocks[0].segments):
            return


def _equal(ours: Block, theirs: Block) -> bool:
    pairs = zip(ours.segments, theirs.segments, strict=True)
    columns = ((a.steps[name], b.steps[name]) for a, b in pairs for name in a.steps)
    return not theirs.abandoned_episodes and all(np.array_equal(*pair) for pair in columns)


class _NoPolicy(Actor):
    """For orders of random actions."""

    def load(self, weights: Sequence[np.ndarray]) -> None:
        raise NotImplementedError

    def blank_state(self, batch_size: int, greedy: str | None) -> State:
        return []

    def act(self, envs: EnvBatch, state: State, how: np.random.Generator | str) -> Decision:
        raise NotImplementedError
