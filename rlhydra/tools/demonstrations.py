"""Episodes for a dataset, from a run's policy, a Python function or a run's replay buffer."""

import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.agents import MAIN
from rlhydra.building.agent import build_agent
from rlhydra.config.schema import Config
from rlhydra.datasets.minari import Episode
from rlhydra.datasets.recipes import MixturePart
from rlhydra.engine.source_run import stored_episodes
from rlhydra.envs.actions import Continuous, Discrete
from rlhydra.envs.batch import EnvBatch, Instances
from rlhydra.envs.columns import extras_in
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import Segment
from rlhydra.envs.portable.masks import MASK
from rlhydra.envs.portable.randomness import OwnRandomness
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import draw_seed, stream
from rlhydra.workers.agent_actor import AgentActor
from rlhydra.workers.play import Decision, State, Trace, play


def trained_actor(config: Config, spaces: Spaces, weights: list[np.ndarray]) -> AgentActor:
    actor = AgentActor(build_agent(config, spaces), spaces, on_policy=False)
    actor.load(weights)
    return actor


class Script:
    """A function from an observation to an action, in the place of an `AgentActor` for one row.

    A class is built anew for each episode, and its instance is the function.
    """

    def __init__(self, target: str, spaces: Spaces, seed: int) -> None:
        if not isinstance(spaces.action, Continuous | Discrete):
            raise ConfigError("--function: needs an action that is one Box or one Discrete")
        try:
            self._found = self._function = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"--function: cannot import {target}: {error}") from None
        if not callable(self._found):
            raise ConfigError(f"--function: {target} is neither a function nor a class")
        self._target, self._spaces, self._space = target, spaces, spaces.action
        self._randomness = OwnRandomness(draw_seed(stream(seed, "script")))

    def blank_state(self, batch_size: int, greedy: str | None) -> State:
        return []

    def act(self, envs: EnvBatch, state: State, how: Any) -> Decision:
        observation = self._spaces.nest([leaf[0].copy() for leaf in envs.observation])
        with self._randomness.in_place():
            if inspect.isclass(self._found) and not envs.steps[0]:
                self._function = self._found()
            if self._spaces.mask_is_apart:
                given = self._function(observation["observation"], observation[MASK])
            else:
                given = self._function(observation)
        action = self._checked(given, envs)
        return Decision(self._space.from_env(action), action, state, {})

    def _checked(self, given: Any, envs: EnvBatch) -> np.ndarray:
        space = self._space
        try:
            action = np.array(given, float).reshape(1, *space.spec.shape)
        except (TypeError, ValueError):
            action = np.full(1, np.nan)
        if isinstance(space, Continuous):
            fits, wanted = np.isfinite(action).all(), f"{space.size} finite numbers"
        else:
            allowed = envs.allowed()
            choices = np.arange(space.count) if allowed is None else np.flatnonzero(allowed[0])
            fits, wanted = action[0] - space.start in choices, f"one of {choices + space.start}"
        if not fits:
            raise ConfigError(
                f"--function: at step {envs.steps[0]} of an episode, {self._target} gave "
                f"{given!r} and not {wanted}"
            )
        return action


def played_episodes(
    config: Config,
    spaces: Spaces,
    actor: AgentActor | Script,
    mixture: Sequence[MixturePart],
    seed: int,
) -> Iterator[Episode]:
    """Each component begins a new episode, and its last one is cut to fit."""
    if any(part.noise for part in mixture) and not isinstance(spaces.action, Continuous):
        raise ConfigError("--recipe: Gaussian noise needs continuous actions in one Box")
    levels = final_levels(config.env.curriculum)
    with closing(Instances(config, spaces, evaluation=False)) as envs:
        envs.open(config.eval.num_envs if isinstance(actor, AgentActor) else 1)
        for index, part in enumerate(mixture):
            rng, left = stream(seed, "collection", index), part.steps
            while left:
                for row in range(len(envs)):
                    envs.begin(row, draw_seed(rng) & ~1, levels)  # even: never an evaluation's seed
                trace = _play(actor, envs, part, rng, left)
                for segment in trace.segments():
                    if steps := min(left, len(segment)):
                        left -= steps
                        yield _episode(segment, steps)


def _play(
    actor: AgentActor | Script,
    envs: EnvBatch,
    part: MixturePart,
    rng: np.random.Generator,
    most: int,
) -> Trace:
    policy, space = MAIN if part.greedy else None, envs.spaces.action

    def decide(envs: EnvBatch, state: State) -> Decision:
        actions, _, after, _ = actor.act(envs, state, policy or rng)
        if part.noise:
            actions = actions + rng.normal(0, part.noise, actions.shape)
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
    extras = {key: column[:steps] for key, column in extras_in(segment.steps).items()}
    return Episode(leaves, segment.action[:steps], segment.reward[:steps], terminated, extras)


def replayed_episodes(run: RunDirectory, spaces: Spaces, checkpoint: Path) -> Iterator[Episode]:
    for segment in stored_episodes(run, spaces, checkpoint, "--replay"):
        yield _episode(segment, len(segment))._replace(action=spaces.action.to_env(segment.action))
