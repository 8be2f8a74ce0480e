"""Episodes for a dataset, from a run's policy or from its replay buffer."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from rlhydra.agents.building import MAIN, build_agent
from rlhydra.config.schema import Config
from rlhydra.datasets.minari import Episode
from rlhydra.datasets.recipes import Component
from rlhydra.engine.stored_replay import stored_episodes
from rlhydra.envs.batch import EnvBatch, Instances
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.directory import RunDirectory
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


def replayed_episodes(run: RunDirectory, spaces: Spaces, checkpoint: Path) -> Iterator[Episode]:
    for segment in stored_episodes(run, spaces, checkpoint, "--replay"):
        yield _episode(segment, len(segment))._replace(action=spaces.action.to_env(segment.action))
