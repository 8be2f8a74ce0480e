"""Three small tasks that show whether pixels, memory and dict observations are being learned."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

Reset = tuple[Any, dict[str, Any]]
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Catch(gymnasium.Env):
    """Move a paddle under a falling ball, seen as an image. 1 for a catch, -1 for a miss."""

    def __init__(self, size: int = 10) -> None:
        self._size = size
        self.observation_space = Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._row, self._ball = 0, int(self.np_random.integers(self._size))
        self._paddle = self._size // 2
        return self._image(), {}

    def step(self, action: Any) -> Step:
        self._paddle = min(max(self._paddle + int(action), 0), self._size - 1)
        self._row += 1
        landed, caught = self._row == self._size - 1, self._paddle == self._ball
        return self._image(), landed * (2.0 * caught - 1), landed, False, {"success": caught}

    def _image(self) -> np.ndarray:
        image = np.zeros((self._size, self._size, 1), np.uint8)
        image[self._row, self._ball] = image[-1, self._paddle] = 255
        return image


class Recall(gymnasium.Env):
    """A sign is shown once. `delay` steps later, an action of that sign earns 1, another -1."""

    def __init__(self, delay: int = 6) -> None:
        self.delay = delay
        self.observation_space = Box(-1, 1, (2,))  # the sign, and whether to answer now
        self.action_space = Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._sign, self._steps = self.np_random.choice([-1.0, 1.0]), 0
        return np.array([self._sign, 0], np.float32), {}

    def step(self, action: Any) -> Step:
        self._steps += 1
        answered, right = self._steps > self.delay, bool(action[0] * self._sign > 0)
        observation = np.array([0, self._steps == self.delay], np.float32)
        return observation, answered * (2.0 * right - 1), answered, False, {"success": right}


class Reach(gymnasium.Env):
    """Walk to one of four corners. Every step costs the distance that is left."""

    CORNERS = np.array([[-0.7, -0.7], [-0.7, 0.7], [0.7, -0.7], [0.7, 0.7]])
    STEPS, STRIDE = 20, 0.2

    def __init__(self, tolerance: float = 0.15) -> None:
        self.tolerance = tolerance
        self.observation_space = Dict(position=Box(-1, 1, (2,)), corner=Discrete(4))
        self.action_space = Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._position, self._steps = self.np_random.uniform(-1, 1, 2), 0
        self._corner = int(self.np_random.integers(4))
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        self._position = np.clip(self._position + self.STRIDE * action, -1, 1)
        self._steps += 1
        distance = float(np.linalg.norm(self._position - self.CORNERS[self._corner]))
        info = {"success": distance < self.tolerance}
        return self._observation(), -distance, False, self._steps == self.STEPS, info

    def _observation(self) -> dict[str, Any]:
        return {"position": self._position.astype(np.float32), "corner": self._corner}
