"""MiniGrid, whose image is no picture but three symbols for each cell."""

from typing import Any

import gymnasium
import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

_STATES = 4  # a door has three, and an agent in a full view four directions


class Symbols(gymnasium.ObservationWrapper):
    """Each cell's object, colour and state as choices, which networks encode one-hot."""

    notice = "The mission's text is left out, so a task that varies it may be unsolvable."

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        shape = env.observation_space["image"].shape  # type: ignore[index]
        counts = np.broadcast_to([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _STATES], shape)
        self.observation_space = gymnasium.spaces.MultiDiscrete(counts, np.int32)

    def observation(self, observation: Any) -> np.ndarray:
        return observation["image"].astype(np.int32)
