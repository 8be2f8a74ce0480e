"""The policies that TensorFlow plays."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.envs.specs import as_time_step
from rlhydra.policies.folders import LITE_FILE
from rlhydra.policies.policy import Policy
from rlhydra.system.files import plain_name


class SavedPolicy(Policy):
    """As TF-Agents saves it."""

    def _open(self, folder: Path) -> None:
        with plain_name(folder) as plain:
            self._model = tf.saved_model.load(str(plain))
        self._graph = tf.function(self._greedy_step, autograph=False)

    def _initial_state(self) -> Any:
        return self._model.get_initial_state(1)

    def _step(self, leaves: list[np.ndarray], state: Any) -> tuple[list[Any], Any]:
        action, state = self._graph(leaves, state)
        return tf.nest.flatten(action), state

    def _greedy_step(self, leaves: list[Any], state: Any) -> tuple[Any, Any]:
        time_step = as_time_step(self.spaces.nest(leaves), tf.constant([False]))
        step = self._model.action(time_step, state)
        return step.action, step.state


class ExportedPolicy(SavedPolicy):
    def _initial_state(self) -> Any:
        return self._model.initial_state(1)

    def _greedy_step(self, leaves: list[Any], state: Any) -> tuple[Any, Any]:
        return self._model.act(self.spaces.nest(leaves), state)


class LitePolicy(Policy):
    def _open(self, folder: Path) -> None:
        interpreter = tf.lite.Interpreter(model_content=(folder / LITE_FILE).read_bytes())
        self._model = interpreter.get_signature_runner()

    def _initial_state(self) -> Any:
        return ()

    def _step(self, leaves: list[np.ndarray], state: Any) -> tuple[list[Any], Any]:
        return self._parts(self._model(**self._inputs(leaves))), state
