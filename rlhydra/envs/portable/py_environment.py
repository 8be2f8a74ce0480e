"""A TF-Agents `PyEnvironment` behind Gymnasium's interface."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rlhydra.errors import ConfigError, EnvError


class PyEnvironmentAdapter(gymnasium.Env):
    """A last step with discount 0 is a termination, and with discount 1 a time limit."""

    def __init__(self, inner: Any) -> None:
        if inner.batched:
            raise ConfigError("env: a batched PyEnvironment is not supported; use train.num_envs")
        self._inner = inner
        self.observation_space = _space(inner.observation_spec())
        self.action_space = _space(inner.action_spec())
        self._action_dtype = getattr(inner.action_spec(), "dtype", None)

    def wrapped_env(self) -> Any:
        return self._inner

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        layer = self._inner
        # TF-Agents' wrappers do not pass `seed` on.
        while "seed" not in vars(type(layer)) and hasattr(type(layer), "wrapped_env"):
            layer = layer.wrapped_env()
        with contextlib.suppress(NotImplementedError):
            layer.seed(seed)
        return self._inner.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._inner.step(np.asarray(action, self._action_dtype))
        last, discount = bool(step.is_last()), float(step.discount)
        if discount != 1 and not (last and discount == 0):
            raise EnvError(f"a step has the discount {discount}; return 1, and set agent.gamma")
        info = None
        with contextlib.suppress(NotImplementedError):
            info = self._inner.get_info()
        return (
            step.observation,
            step.reward,
            last and not discount,
            last and bool(discount),
            info or {},
        )

    def close(self) -> None:
        self._inner.close()


def _space(spec: Any) -> gymnasium.Space:
    if isinstance(spec, Mapping):
        return gymnasium.spaces.Dict({key: _space(value) for key, value in spec.items()})
    if isinstance(spec, (tuple, list)):
        return gymnasium.spaces.Tuple(map(_space, spec))
    if not hasattr(spec, "minimum"):
        if spec.dtype == np.uint8:
            return gymnasium.spaces.Box(0, 255, spec.shape, np.uint8)
        return gymnasium.spaces.Box(-np.inf, np.inf, spec.shape)
    if spec.dtype.kind in "iu" and spec.shape == ():
        return gymnasium.spaces.Discrete(
            int(spec.maximum) - int(spec.minimum) + 1, start=int(spec.minimum)
        )
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    return gymnasium.spaces.Box(low, high, spec.shape, spec.dtype)
