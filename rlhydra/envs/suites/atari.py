"""Atari games through ale-py. docs/suites.md compares the settings with published ones."""

import difflib
from typing import Any

import gymnasium
import numpy as np

from rlhydra.backend.simulators import silence_ale
from rlhydra.errors import ConfigError

silence_ale()  # importing ale-py also registers its games


def make(
    game: str,
    sticky_actions: float = 0.25,
    frame_skip: int = 4,
    frame_stack: int = 4,
    noop_max: int = 30,
    episodic_life: bool = False,
    num_envs: int | None = None,
    **options: Any,
) -> Any:
    """Observations are [frame_stack, 84, 84] grey bytes. `options` are those of ale-py.

    `episodic_life` is for the preset's `EpisodeForEachLife` to read, since evaluation has none.
    With `num_envs`, it makes ale-py's `AtariVectorEnv`.
    """
    games = [spec.name for spec in gymnasium.registry.values() if spec.namespace == "ALE"]
    if game not in games:
        close = difflib.get_close_matches(str(game).title(), games, cutoff=0.4)
        raise ConfigError(f"env.game={game}: no such game; the nearest are {', '.join(close)}")
    if num_envs:
        own: Any = {"frameskip": frame_skip, "stack_num": frame_stack, "noop_max": noop_max}
        own |= {"use_fire_reset": False, "reward_clipping": False}
        sticky = {"repeat_action_probability": sticky_actions, "episodic_life": episodic_life}
        return gymnasium.make_vec(f"ALE/{game}-v5", num_envs, **own | sticky | options)
    options |= {"frameskip": 1, "repeat_action_probability": sticky_actions}
    # The preprocessing reads the screen itself, so the cheapest observation with its shape serves.
    env = gymnasium.make(
        f"ALE/{game}-v5", obs_type="grayscale", disable_env_checker=True, **options
    )
    if env.unwrapped.get_action_meanings()[0] != "NOOP":  # type: ignore[attr-defined]
        noop_max = 0
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max, frame_skip)
    return gymnasium.wrappers.FrameStackObservation(env, frame_stack)


class SignOfReward(gymnasium.RewardWrapper):
    """Also for a vector environment."""

    def __new__(cls, env: Any = None) -> Any:
        if isinstance(env, gymnasium.vector.VectorEnv):
            return gymnasium.wrappers.vector.TransformReward(env, np.sign)
        return super().__new__(cls)

    def reward(self, reward: Any) -> float:
        return float(np.sign(reward))


class EpisodeForEachLife(gymnasium.Wrapper):
    """A lost life ends the episode, and the next one goes on with the same game."""

    def __new__(cls, env: Any = None, enabled: bool = True) -> Any:
        is_idle = isinstance(env, gymnasium.vector.VectorEnv) and not enabled
        return env if is_idle else super().__new__(cls)

    def __init__(self, env: gymnasium.Env, enabled: bool = True) -> None:
        super().__init__(env)
        self._enabled, self._lives = enabled, 0
        self._between_lives: tuple[Any, dict[str, Any]] | None = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self._between_lives or self.env.reset(**arguments)
        self._between_lives, self._lives = None, info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # Some games show their last frames with no life left.
        lost = self._enabled and 0 < info["lives"] < self._lives and not (terminated or truncated)
        self._between_lives, self._lives = (observation, info) if lost else None, info["lives"]
        return observation, reward, terminated or lost, truncated, info
