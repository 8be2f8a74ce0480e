"""Plays random actions in a small batch before a run, to see that it can be resumed and judged."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.episodes import EnvState
from rlhydra.envs.hazards import Hazard
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.vector_batch import VectorBatch
from rlhydra.errors import ConfigError, EnvError
from rlhydra.workers.actor import Actor
from rlhydra.workers.messages import Block, Collect
from rlhydra.workers.play import Decision, State
from rlhydra.workers.vector_collector import VectorCollector, trusts_its_state

_TRIED_ROWS, _TRIED_STEPS, _MOST_TRIED_ORDERS = 3, 25, 60


def try_batch(config: Config, spaces: Spaces) -> list[str]:
    """Refuses what trials of a single row cannot show. Returns the warnings, if that is allowed."""
    if not config.env.replayable:
        return []
    with (
        closing(VectorBatch(config, spaces, evaluation=False)) as one,
        closing(VectorBatch(config, spaces, evaluation=False)) as other,
    ):
        try:
            one.open(_TRIED_ROWS)
            hazards = [*_unresumable(config, one, other), *_unlike_rows(config, one)]
            return [hazard.refuse(config) for hazard in hazards]
        except EnvError as error:
            raise ConfigError(f"env.vector=true: {error}") from None


def _unlike_rows(config: Config, envs: VectorBatch) -> Iterator[Hazard]:
    """Only rows that take seeds can be compared."""
    if not envs.seeds_rows:
        return
    rng, rows, space = np.random.default_rng(0), list(range(_TRIED_ROWS)), envs.spaces.action
    envs.open(len(rows))
    with envs.drawing_from(0):
        envs.begin(rows, [0] * len(rows))
        for _ in range(_TRIED_STEPS):
            action = space.sample(rng, len(rows), envs.allowed())[[0] * len(rows)]
            if not (is_alike := _are_alike(envs)) or not envs.playing.all():
                break
            envs.step(rows, space.to_env(action))
    if not is_alike:
        yield Hazard(
            "unlike_instances",
            f"The rows of {config.env.name} differ, and evaluation would play only the first.",
            "Have each row draw its task in reset, from self.np_random.",
        )


def _are_alike(envs: VectorBatch) -> bool:
    return all((values == values[0]).all() for values in (envs.reward, *envs.observation))


def _unresumable(config: Config, unbroken: VectorBatch, resumed: VectorBatch) -> Iterator[Hazard]:
    if not (unbroken.seeds_rows or trusts_its_state(config)):
        problem = f"The state of {config.env.name} is not saved, so a resume would differ."
        yield Hazard("unreplayable_env", problem, "")
        return
    if all(_equal(*blocks) for blocks in _blocks_after_a_break(config, unbroken, resumed)):
        return
    cure = (
        "Each row must draw from its own self.np_random, and not from a global generator."
        if unbroken.seeds_rows
        else "Its attributes hold only part of its state. Give it get_state(), which returns "
        "all of that as numbers and arrays, and set_state(state). If it allows neither, set "
        "env.replayable=false, and a resume begins new episodes."
    )
    problem = f"{config.env.name} cannot be brought back to where it was, so a resume would differ."
    yield Hazard("unreplayable_env", problem, cure)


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
