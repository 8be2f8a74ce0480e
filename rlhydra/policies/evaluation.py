"""A saved policy on episodes that neither training nor its evaluations have seen."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import Summary
from rlhydra.envs.player import Player
from rlhydra.seeding import evaluation_episode_seed, fresh_episode_seed

if TYPE_CHECKING:
    from rlhydra.policies.policy import Policy


def fresh_seeds(config: Config, seed: int, count: int) -> list[int]:
    """The same for every run, so that runs are compared on equal episodes."""
    used = {evaluation_episode_seed(config.seed, index) for index in range(config.eval.episodes)}
    drawn = (fresh_episode_seed(seed, index) for index in itertools.count())
    return list(itertools.islice((fresh for fresh in drawn if fresh not in used), count))


def play(
    config: Config, policy: "Policy", player: Player, seeds: list[int], watch: Callable[[], None]
) -> Iterator[Summary]:
    """`watch` is called whenever the environment has a new state."""
    for seed in seeds:
        policy.reset()
        player.begin(seed, final_levels(config.env.curriculum))
        watch()
        while player.playing:
            player.step(policy.act(policy.spaces.nest(player.observation)))
            watch()
        yield player.summary()
