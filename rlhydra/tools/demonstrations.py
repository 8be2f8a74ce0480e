"""Episodes for a dataset, from a run's policy or from its replay buffer."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from rlhydra.agents.building import MAIN, build_agent
from rlhydra.buffers.packed import PackedRing
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.config.schema import Config
from rlhydra.datasets.minari import Episode
from rlhydra.datasets.recipes import Component
from rlhydra.datasets.table import breaks
from rlhydra.engine.building import build_buffer
from rlhydra.envs.batch import EnvBatch, Instances
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.seeding import draw_seed, stream
from rlhydra.workers.actor import Actor
from rlhydra.workers.play import Decision, State, Trace, play


def played_episodes(
    config: Config,
    spaces: Spaces,
    weights: list[np.ndarray],
    mixture: Sequence[Component],
    seed: int,
) -> Iterator[Episode]:
    """Each component begins a new episode, and its last one is cut to fit."""
    for part in mixture:  # so that a space refuses noise before any playing
        if part.noise:
            spaces.action.with_noise(np.empty(0), part.noise, np.random.default_rng(0))
    actor = Actor(build_agent(config, spaces), spaces, on_policy=False)
    actor.load(weights)
    levels = final_levels(config.env.curriculum)
    with closing(Instances(config, spaces, evaluation=False)) as envs:
        envs.open(config.eval.num_envs)
        for index, part in enumerate(mixture):
            rng, left = stream(seed, "collection", index), part.steps
            while left:
                for row in range(len(envs)):
                    envs.begin(row, draw_seed(rng) & ~1, levels)  # even: never an evaluation's seed
                trace = _play(actor, envs, part, rng, left)
                for segment in map(trace.segment, range(len(envs))):
                    if steps := min(left, len(segment)):
                        left -= steps
                        yield _episode(segment, steps)


def _play(
    actor: Actor, envs: EnvBatch, part: Component, rng: np.random.Generator, most: int
) -> Trace:
    policy, space = MAIN if part.greedy else None, envs.spaces.action

    def decide(envs: EnvBatch, state: State) -> Decision:
        actions, _, after, _ = actor.act(envs, state, policy or rng)
        if part.noise:
            actions = space.with_noise(actions, part.noise, rng)
        random, allowed = rng.random(len(envs)) < part.epsilon, envs.allowed()
        actions[random] = space.sample(
            rng, random.sum(), None if allowed is None else allowed[random]
        )
        return Decision(space.to_env(actions), space.to_env(actions), after, {})

    trace = Trace(1)
    play(envs, decide, actor.blank_state(len(envs), policy), steps=most, trace=trace)
    return trace


def _episode(segment: Segment, steps: int) -> Episode:
    """Of the segment's first steps."""
    pairs = zip(segment.observation, segment.next_observation, strict=True)
    leaves = [np.concatenate([now[:1], then[:steps]]) for now, then in pairs]
    terminated = bool(segment.terminated[steps - 1])
    return Episode(leaves, segment.action[:steps], segment.reward[:steps], terminated)


def replayed_episodes(config: Config, spaces: Spaces, checkpoint: Path) -> Iterator[Episode]:
    """Oldest first. In a packed ring, an episode is cut where another's steps come between."""
    with closing(build_buffer(config, spaces, build_agent(config, spaces))) as buffer:
        if not isinstance(buffer, UniformBuffer):
            raise ConfigError("--replay: needs a run whose replay is not in Reverb")
        buffer.load(checkpoint)
        single_steps = not config.agent.recurrent and config.buffer.arguments["n_step"] == 1
        if isinstance(buffer.items, PackedRing) and not single_steps:
            raise ConfigError("--replay: a run of format 1 needs n_step=1 and no memory")
        steps = buffer.items.oldest_first()
    before, after = (
        [steps[n] for n in names] for names in (buffer.columns.now, buffer.columns.next)
    )
    terminated, actions = steps["discount"] == 0, spaces.action.to_env(steps["action"])
    ends = (
        steps["last"] if "last" in steps else np.any([terminated, *map(breaks, before, after)], 0)
    )
    for start, stop in itertools.pairwise([0, *np.flatnonzero(ends) + 1]):
        leaves = [
            np.concatenate([b[start:stop], a[stop - 1 : stop]])
            for b, a in zip(before, after, strict=True)
        ]
        yield Episode(
            leaves, actions[start:stop], steps["reward"][start:stop], terminated[stop - 1]
        )
