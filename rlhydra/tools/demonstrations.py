"""Episodes for a dataset, from a run's policy or from its replay buffer."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.building import MAIN, build_agent
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.config.schema import Config
from rlhydra.datasets.minari import Episode
from rlhydra.datasets.recipes import Component
from rlhydra.datasets.table import breaks
from rlhydra.engine.building import build_buffer
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.player import Player, Players
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.seeding import draw_key, draw_seed, stream
from rlhydra.workers.actor import Actor


def played_episodes(
    config: Config,
    spaces: Spaces,
    weights: list[np.ndarray],
    mixture: Sequence[Component],
    seed: int,
) -> Iterator[Episode]:
    """Each component begins a new episode, and its last one is cut to fit."""
    if spaces.action.kind == "discrete" and any(part.noise for part in mixture):
        raise ConfigError("--recipe: Gaussian noise needs continuous actions")
    actor = Actor(build_agent(config, spaces), spaces, on_policy=False)
    actor.load(weights)
    levels = final_levels(config.env.curriculum)
    with closing(Players(config, spaces, lambda: None, evaluation=False)) as source:
        players = source.take(config.eval.num_envs)
        for index, part in enumerate(mixture):
            rng, left = stream(seed, "collection", index), part.steps
            while left:
                for player in players:
                    player.begin(draw_seed(rng) & ~1, levels)  # even: never an evaluation's seed
                for episode in _play(actor, spaces, players, part, rng, left):
                    if steps := min(left, len(episode.reward)):
                        left -= steps
                        yield _opening(episode, steps)


def _play(
    actor: Actor,
    spaces: Spaces,
    players: Sequence[Player],
    part: Component,
    rng: np.random.Generator,
    most: int,
) -> list[Episode]:
    policy = MAIN if part.greedy else None
    state = actor.blank_state(len(players), policy)
    histories: list[list[Any]] = [[] for _ in players]
    openings = [player.observation for player in players]
    while any(player.playing for player in players) and max(map(len, histories)) < most:
        actions, _, state = actor.act(players, state, policy or draw_key(rng))
        if part.noise:
            actions = actions + rng.normal(0, part.noise, actions.shape)
        random = rng.random(len(players)) < part.epsilon
        actions[random] = spaces.action.sample(rng, random.sum())
        for player, history, action in zip(
            players, histories, spaces.action.to_env(actions), strict=True
        ):
            if player.playing:
                history.append((action.copy(), *player.step(action)))
    episodes = []
    for opening, history in zip(openings, histories, strict=True):
        action, seen, reward, terminated, _ = zip(*history, strict=True)
        leaves = [np.array(leaf) for leaf in zip(opening, *seen, strict=True)]
        episodes.append(Episode(leaves, np.array(action), np.array(reward), terminated[-1]))
    return episodes


def _opening(episode: Episode, steps: int) -> Episode:
    terminated = episode.terminated and steps == len(episode.reward)
    leaves = [leaf[: steps + 1] for leaf in episode.observation]
    return Episode(leaves, episode.action[:steps], episode.reward[:steps], terminated)


def replayed_episodes(config: Config, spaces: Spaces, checkpoint: Path) -> Iterator[Episode]:
    """Oldest first. An episode is cut wherever another environment's steps come between."""
    with closing(build_buffer(config, spaces, build_agent(config, spaces))) as buffer:
        if (
            not isinstance(buffer, UniformBuffer)
            or config.agent.recurrent
            or config.buffer.arguments["n_step"] > 1
        ):
            raise ConfigError("--replay: needs a run with buffer=uniform, n_step=1 and no memory")
        buffer.load(checkpoint)
        now, chosen, then = tf.nest.map_structure(np.asarray, buffer.oldest_first().experience)
    before, after = (tf.nest.flatten(step.observation) for step in (now, then))
    ends = np.any([then.discount == 0, *map(breaks, before, after)], 0)
    actions = spaces.action.to_env(chosen.action)
    for start, stop in itertools.pairwise([0, *np.flatnonzero(ends) + 1]):
        leaves = [
            np.concatenate([b[start:stop], a[stop - 1 : stop]])
            for b, a in zip(before, after, strict=True)
        ]
        yield Episode(
            leaves, actions[start:stop], then.reward[start:stop], then.discount[stop - 1] == 0
        )
