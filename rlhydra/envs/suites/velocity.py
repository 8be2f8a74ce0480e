"""A speed limit for MuJoCo's runners, as in Safety-Gymnasium's velocity tasks."""

from typing import Any

import gymnasium


class VelocityCost(gymnasium.Wrapper):
    """`info["cost"]` is 1 in a step whose forward velocity is above `limit`, and otherwise 0."""

    def __init__(self, env: gymnasium.Env, limit: float) -> None:
        super().__init__(env)
        self._limit = limit

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, info = self.env.step(action)
        return *outcome, {**info, "cost": float(info["x_velocity"] > self._limit)}
