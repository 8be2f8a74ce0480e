"""Exports a policy, and proves that the export acts as the agent itself does."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlhydra.agents.building import MAIN, build_agent
from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.player import Player
from rlhydra.envs.spaces import Continuous, Leaf, Spaces
from rlhydra.errors import RlhydraError
from rlhydra.policies.folders import (
    DESCRIPTION_FILE,
    describe_policy,
    spaces_of,
    weights_of,
)
from rlhydra.policies.loading import load_policy
from rlhydra.policies.standalone import WRITERS
from rlhydra.seeding import fresh_episode_seed, stream
from rlhydra.system.files import replacing_folder, write_json
from rlhydra.workers.actor import Actor

CHECKED_STEPS = 300
TOLERANCE = 1e-5  # times half an action's range, if that is more than 1


class Sight(NamedTuple):
    observation: list[np.ndarray]
    steps: int  # of its episode


def export_policy(config: Config, saved: Path, out: Path, kind: str) -> dict[str, Any]:
    """Returns what the check found. Nothing is written unless it passes."""
    spaces = spaces_of(saved)
    agent = build_agent(config, spaces)
    actor = Actor(agent, spaces, on_policy=False)
    actor.load(weights_of(saved))
    source, steps = _live_steps(config, spaces, actor)
    description = describe_policy(saved) | {"export": kind}
    with replacing_folder(out) as folder:
        WRITERS[kind](agent.policy, spaces, folder)
        write_json(folder / DESCRIPTION_FILE, description)
        exported, gaps = load_policy(folder), []
        for sight, action in steps:
            if sight.steps == 0:
                exported.reset()
            gaps.append(np.abs(exported.act(spaces.nest(sight.observation)) - action))
        if not np.all(np.array(gaps) <= _tolerance(spaces)):
            raise RlhydraError(
                f"The export's actions differ from the live policy's by {np.max(gaps):.3g}, "
                "so it was discarded"
            )
        check = source | {"steps": len(gaps), "largest_gap": float(np.max(gaps))}
        write_json(folder / DESCRIPTION_FILE, description | {"check": check})
    return check


def _tolerance(spaces: Spaces) -> Any:
    if not isinstance(spaces.action, Continuous):
        return 0
    low, high = spaces.action.bounds
    return TOLERANCE * np.maximum(1, (high - low) / 2).reshape(spaces.action.shape)


def _live_steps(config: Config, spaces: Spaces, actor: Actor) -> tuple[dict[str, Any], list[Any]]:
    """Real observations where they are to be had, as normalisation would clip made-up ones."""
    source = {"observations": "random"}
    if config.env.replayable and not config.env.absent:  # never move hardware for a check
        try:
            with closing(Player(config, spaces, lambda: None, evaluation=True)) as player:
                steps = list(_steps(config, spaces, actor, player))
            return {"observations": config.env.name}, steps
        except (RlhydraError, ImportError) as error:
            source["why_random"] = str(error)
    return source, list(_steps(config, spaces, actor, None))


def _steps(
    config: Config, spaces: Spaces, actor: Actor, player: Player | None
) -> Iterator[tuple[Sight, np.ndarray]]:
    rng = stream(config.seed, "export check")
    for step in range(CHECKED_STEPS):
        if player is None:
            sight = Sight([_random(leaf, rng) for leaf in spaces.leaves], step)
        else:
            if not player.playing:
                player.begin(fresh_episode_seed(0, step), final_levels(config.env.curriculum))
            sight = Sight(player.observation, player.steps)
        if sight.steps == 0:
            state = actor.blank_state(1, MAIN)
        actions, _, state = actor.act([sight], state, MAIN)
        [action] = spaces.action.to_env(actions)
        yield sight, action
        if player:
            player.step(action)


def _random(leaf: Leaf, rng: np.random.Generator) -> np.ndarray:
    if leaf.dtype == "float32":
        return rng.normal(size=leaf.shape).astype(leaf.dtype)
    low, high = leaf.choices or (0, 255)
    return rng.integers(low, high + 1, leaf.shape).astype(leaf.dtype)
