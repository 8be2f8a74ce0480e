"""One instance of an environment, as a batch steps it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlhydra.envs.portable.factory import Recipe, make_env
from rlhydra.envs.portable.inspection import apply_levels
from rlhydra.envs.portable.masks import MASK, MaskApart, mask_of
from rlhydra.envs.portable.randomness import OwnRandomness, OwnSpaces
from rlhydra.envs.portable.wrappers import ActionRepeat, has_agents, layers_of, monitor_of
from rlhydra.errors import EnvError
from rlhydra.system.mappings import merged


class Game(NamedTuple):
    """Since the last reset that reached the environment beneath the config's wrappers."""

    steps: int
    episodes: int
    raw_return: float | None  # None without wrappers
    over: bool  # so the next episode owes nothing to this one
    repeats_left: int = 0  # of env.action_repeat, when the last step ended the episode


class Instance:
    """Adds to the observation a `mask` that comes apart from it.

    In evaluation, a game that a wrapper cuts into lives is played to its end. Only the first life
    is paid, as the wrapper has it, but the raw return is the whole game's.
    """

    def __init__(self, env: Any, recipe: Recipe, mask: MaskApart | None = None) -> None:
        self.env = env
        self._evaluation, self._mask = recipe.evaluation, mask
        self._monitor = monitor_of(self.env)
        self._repeat = next((x for x in layers_of(self.env) if isinstance(x, ActionRepeat)), None)
        self._own_spaces = OwnSpaces(self.env)
        self._eval_kwargs = recipe.eval_kwargs
        self._randomness: OwnRandomness | None = None
        self._steps = self._episodes = self._seed = 0
        self._paid = self._over = True

    def reset(self, seed: int, levels: Mapping[str, Any], own_randomness: bool) -> tuple[Any, Any]:
        """With `own_randomness`, the episode has its own state of the global generators."""
        self._randomness = OwnRandomness(seed) if own_randomness else None
        self._seed, self._paid, self._over = seed, True, False
        return self._in_place(self._reset, levels)

    def step(self, action: Any) -> tuple[Any, ...]:
        return (
            self._step(action) if self._randomness is None else self._in_place(self._step, action)
        )

    def game(self) -> Game:
        raw = self._monitor.game_return if self._monitor else math.nan
        left = self._repeat.repeats_left if self._repeat else 0
        return Game(self._steps, self._episodes, None if math.isnan(raw) else raw, self._over, left)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(env, *arguments)`. The function is one of this package's."""
        return function(self.env, *arguments)

    def close(self) -> None:
        self.env.close()

    def _in_place(self, function: Callable[[Any], Any], argument: Any) -> Any:
        if self._randomness is None:
            return function(argument)
        with self._randomness.in_place():
            return function(argument)

    def _prepare(self, levels: Mapping[str, Any]) -> None:
        if levels:
            fixed = {name: value for name, value in self._eval_kwargs.items() if name in levels}
            apply_levels(self.env, merged(levels, fixed))
        self._own_spaces.seed(self._seed)

    def _reset(self, levels: Mapping[str, Any]) -> tuple[Any, Any]:
        self._prepare(levels)
        observation, info, goes_on = self._next_episode()
        self._steps, self._episodes = (self._steps, self._episodes + 1) if goes_on else (0, 1)
        return self._with_mask(observation, info, ended=False), info

    def _next_episode(self) -> tuple[Any, Any, bool]:
        before = self._monitor and self._monitor.games_begun
        result = self.env.reset(seed=self._seed)
        if not isinstance(result, (tuple, list)) or len(result) != 2 or np.isscalar(result[1]):
            raise EnvError("reset() must return (observation, info)")
        observation, info = result
        return observation, info, bool(self._monitor and self._monitor.games_begun == before)

    def _step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        reward = reward if self._paid else 0.0
        if terminated or truncated:
            monitor = self._monitor
            self._over = monitor is None or monitor.game_is_over or not terminated
            if monitor and self._evaluation and not self._over:
                raw_return = monitor.game_return
                following, _, goes_on = self._next_episode()
                if goes_on:
                    observation, terminated, self._paid = following, False, False
                else:
                    monitor.game_return, self._over = raw_return, True
        if self._mask:
            observation = self._with_mask(observation, info, terminated or truncated)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: Any, ended: bool) -> Any:
        if not self._mask:
            return observation
        mask = mask_of(self.env, info, self._mask.source)
        if mask is None and not ended:
            raise EnvError(f"step {self._steps} of an episode has no {MASK}, as its reset had")
        return {
            MASK: np.ones(self._mask.size) if mask is None else mask,
            "observation": observation,
        }


def new_instance(recipe: Recipe, mask: MaskApart | None, rows: int | None) -> Any:
    """With `rows`, a `VectorInstance`; of a PettingZoo environment, a `TeamInstance`."""
    if rows is None:
        if not has_agents(env := make_env(recipe)):
            return Instance(env, recipe, mask)
        from rlhydra.envs.portable.team_instance import TeamInstance

        return TeamInstance(env, recipe)
    from rlhydra.envs.portable.vector_instance import VectorInstance  # it needs Gymnasium 1.1

    return VectorInstance(recipe, mask, rows)
