"""The DeepMind Control Suite through shimmy."""

import difflib
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from rlhydra.backend.simulators import choose_mujoco_renderer
from rlhydra.errors import ConfigError

choose_mujoco_renderer()  # dm_control chooses its renderer as it is imported
import shimmy  # noqa: E402, F401

_CAMERAS = {"quadruped": 2}  # the others' is 0


def make(task: str, render_mode: str | None = None, **options: Any) -> gymnasium.Env:
    """`task` is DOMAIN-TASK. `options` are those of `dm_control.suite.load`."""
    tasks = [spec.name for spec in gymnasium.registry.values() if spec.namespace == "dm_control"]
    if task not in tasks:
        close = difflib.get_close_matches(task, tasks, cutoff=0.3)
        raise ConfigError(f"env.task={task}: no such task; the nearest are {', '.join(close)}")
    env = gymnasium.make(f"dm_control/{task}-v0", disable_env_checker=True, **options)
    base: Any = env.unwrapped
    base.render_mode = render_mode
    base.render_kwargs = {"camera_id": _CAMERAS.get(task.partition("-")[0], 0)}
    base.metadata = base.metadata | {"render_fps": round(1 / base.dt)}
    return env


class Pixels(gymnasium.Wrapper):
    """Observes the last pictures instead of the state, as [frames, size, size, 3] bytes."""

    def __init__(self, env: gymnasium.Env, size: int = 84, frames: int = 3) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(0, 255, (frames, size, size, 3), np.uint8)
        self._size, self._frames = size, deque[np.ndarray](maxlen=frames)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**arguments)
        self._frames.extend([self._picture()] * self.observation_space.shape[0])  # type: ignore[index]
        return np.stack(self._frames), info

    def step(self, action: Any) -> tuple[Any, ...]:
        _, *outcome = self.env.step(action)
        self._frames.append(self._picture())
        return np.stack(self._frames), *outcome

    def _picture(self) -> np.ndarray:
        base: Any = self.unwrapped
        try:
            return base.physics.render(self._size, self._size, **base.render_kwargs)
        except Exception as error:
            raise ConfigError(
                f"env: DM Control cannot render ({error!r}). Without a screen it needs OSMesa "
                "(apt install libosmesa6) or EGL. If your code imports TF-Agents or dm_control "
                "first, also set MUJOCO_GL=osmesa or egl."
            ) from None
