"""A saved policy, one observation at a time."""

from pathlib import Path
from typing import Any

import msgspec
import tensorflow as tf

from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step


class Policy:
    def __init__(self, folder: Path, spaces: dict[str, Any]) -> None:
        self._spaces = msgspec.convert(spaces, Spaces)
        self._model = tf.saved_model.load(str(folder))
        self._step = tf.function(self._greedy_step, autograph=False)
        self.reset()

    def reset(self) -> None:
        """Call when an episode begins."""
        self._state = self._model.get_initial_state(1)

    def act(self, observation: Any) -> Any:
        """The greedy action, in the environment's bounds, for an observation as it gives it."""
        leaves = [leaf[None] for leaf in self._spaces.split(observation)]
        action, self._state = self._step(leaves, self._state)
        return action.numpy()[0]

    def _greedy_step(self, leaves: list[tf.Tensor], state: Any) -> tuple[tf.Tensor, Any]:
        time_step = as_time_step(self._spaces.nest(leaves), tf.constant([False]))
        step = self._model.action(time_step, state)
        return step.action, step.state
