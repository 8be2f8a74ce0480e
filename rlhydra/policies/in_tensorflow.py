"""A saved or exported policy, one observation at a time."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from rlhydra.envs.actions import by_part
from rlhydra.envs.nests import identifiers, nested
from rlhydra.envs.spaces import MASK, Spaces, flat_mask
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import EnvError
from rlhydra.policies.folders import LITE_FILE
from rlhydra.system.files import plain_name


class Policy:
    """As TF-Agents saves it."""

    def __init__(self, folder: Path, spaces: dict[str, Any]) -> None:
        self.spaces = msgspec.convert(spaces, Spaces)
        self._open(folder)
        self.reset()

    def reset(self) -> None:
        """Call when an episode begins."""
        self._state = self._initial_state()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The greedy action, in the environment's bounds, for an observation as it gives it.

        `action_mask` is for an environment that gives it in `info` or by `action_masks()`.
        """
        if action_mask is not None:
            if not self.spaces.mask_is_apart:
                raise EnvError("this policy takes no action_mask beside its observation")
            observation = {MASK: flat_mask(action_mask), "observation": observation}
        elif self.spaces.mask_is_apart and not (
            isinstance(observation, dict) and MASK in observation
        ):
            raise EnvError("this policy obeys a mask: call act(observation, action_mask)")
        leaves = [leaf[None] for leaf in self.spaces.split(observation)]
        allowed = self.spaces.allowed(leaves)
        if allowed is not None and not all(
            map(np.any, by_part(allowed, self.spaces.action.counts))
        ):
            raise EnvError("the action mask allows nothing")
        action, self._state = self._step(leaves, self._state)
        return tf.nest.map_structure(lambda rows: np.asarray(rows)[0], action)

    def _open(self, folder: Path) -> None:
        with plain_name(folder) as plain:
            self._model = tf.saved_model.load(str(plain))
        self._step = tf.function(self._greedy_step, autograph=False)

    def _initial_state(self) -> Any:
        return self._model.get_initial_state(1)

    def _greedy_step(self, leaves: list[Any], state: Any) -> tuple[Any, Any]:
        time_step = as_time_step(self.spaces.nest(leaves), tf.constant([False]))
        step = self._model.action(time_step, state)
        return step.action, step.state


class ExportedPolicy(Policy):
    def _initial_state(self) -> Any:
        return self._model.initial_state(1)

    def _greedy_step(self, leaves: list[Any], state: Any) -> tuple[Any, Any]:
        return self._model.act(self.spaces.nest(leaves), state)


class LitePolicy(Policy):
    def _open(self, folder: Path) -> None:
        interpreter = tf.lite.Interpreter(model_content=(folder / LITE_FILE).read_bytes())
        self._model = interpreter.get_signature_runner()
        self._step = self._greedy_step

    def _initial_state(self) -> Any:
        return ()

    def _greedy_step(self, leaves: list[Any], state: Any) -> tuple[Any, Any]:
        inputs = dict(zip(self.spaces.input_names, leaves, strict=True))
        outputs, paths = self._model(**inputs), self.spaces.action.paths
        return nested(paths, [outputs[name] for name in identifiers("action", paths)]), state
