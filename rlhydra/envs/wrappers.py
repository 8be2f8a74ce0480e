"""Gymnasium wrappers that rlhydra puts on an environment itself."""

import math
import numbers
from typing import Any

import gymnasium


class ForwardingWrapper(gymnasium.Wrapper):
    """A user's wrapper around it finds the environment's attributes, as if it were not there."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "env" not in vars(self):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        passed_on = (
            vars(self).get("_made") and name not in vars(self) and not hasattr(type(self), name)
        )
        setattr(self.env, name, value) if passed_on else super().__setattr__(name, value)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


class ActionRepeat(ForwardingWrapper):
    def __init__(self, env: gymnasium.Env, repeats: int) -> None:
        super().__init__(env)
        self._repeats, self._made = repeats, True

    def step(self, action: Any) -> tuple[Any, ...]:
        total = 0.0
        for _ in range(self._repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class GameMonitor(ForwardingWrapper):
    """Sits beneath the config's wrappers, and so sees whole games and their own rewards.

    A game lasts several episodes if a wrapper ends one at a lost life, and then skips the reset.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.games_begun, self.game_return, self.game_is_over = 0, 0.0, False
        self._made = True

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.games_begun, self.game_return, self.game_is_over = self.games_begun + 1, 0.0, False
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, ...]:
        _, reward, terminated, truncated, _ = outcome = self.env.step(action)
        # A wrapper may be what makes one number of several objectives.
        total = self.game_return + (float(reward) if isinstance(reward, numbers.Real) else math.nan)
        vars(self).update(game_return=total, game_is_over=bool(terminated or truncated))
        return outcome
