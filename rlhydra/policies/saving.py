"""Writes an agent's greedy policy, acting in the environment's own bounds."""

import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep

from rlhydra.backend.keras_settings import without_layer_traces
from rlhydra.envs.actions import ActionSpace
from rlhydra.envs.nests import identifiers, nested
from rlhydra.envs.spaces import Spaces
from rlhydra.policies.folders import DESCRIPTION_FILE, FORMAT_VERSION, WEIGHTS_FILE
from rlhydra.system.arrays import to_bytes
from rlhydra.system.files import replacing_folder, write_json

_GRAPH_FILES = ("saved_model.pb", "policy_specs.pbtxt")
_VARIABLES = "variables/variables"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class DeployedPolicy(TFPolicy):
    """`widest` is the type in which actions are scaled to their bounds."""

    def __init__(self, policy: TFPolicy, action: ActionSpace, widest: str = "float64") -> None:
        parts = getattr(action, "parts", [action])
        spec = nested(action.paths, [BoundedTensorSpec(*part.env_spec(widest)) for part in parts])
        specs = {"step": policy.time_step_spec, "action": spec, "state": policy.policy_state_spec}
        # The base class clips to the spec.
        super().__init__(*map(_named, specs.values(), specs))
        self._policy = policy
        self._space, self._widest = action, widest

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        step = self._policy.distribution(time_step, policy_state)
        return PolicyStep(self._space.to_env_in_graph(step.action.mode(), self._widest), step.state)


class PolicyWriter:
    """Serialising the graph takes a second, so that is done once. Later saves reuse its files."""

    def __init__(self, policy: TFPolicy, spaces: Spaces) -> None:
        self._policy = DeployedPolicy(policy, spaces.action)
        self._description = {
            "format_version": FORMAT_VERSION,
            "spaces": msgspec.to_builtins(spaces),
        }
        self._graph_files: dict[str, bytes] = {}
        self._tensors: dict[str, Any] = {}

    def write(self, path: Path, facts: dict[str, Any], weights: list[np.ndarray]) -> None:
        if not self._graph_files:
            self._serialise()
        names, tensors = zip(*self._tensors.items(), strict=True)
        with replacing_folder(path) as folder:
            for name, content in self._graph_files.items():
                (folder / name).write_bytes(content)
            (folder / _VARIABLES).parent.mkdir()
            tf.raw_ops.SaveV2(
                prefix=str(folder / _VARIABLES),
                tensor_names=names,
                shape_and_slices=[""] * len(names),
                tensors=list(map(tf.convert_to_tensor, tensors)),
            )
            (folder / WEIGHTS_FILE).write_bytes(to_bytes(weights))
            write_json(folder / DESCRIPTION_FILE, self._description | facts)

    def _serialise(self) -> None:
        with tempfile.TemporaryDirectory(prefix="rlhydra-") as folder, without_layer_traces():
            PolicySaver(self._policy, use_nest_path_signatures=False).save(folder)
            self._graph_files = {name: Path(folder, name).read_bytes() for name in _GRAPH_FILES}
            saved = tf.train.load_checkpoint(f"{folder}/{_VARIABLES}")
            stored = {name: saved.get_tensor(name) for name in saved.get_variable_to_shape_map()}
        live = {_key(f"model_variables/{i}"): v for i, v in enumerate(self._policy.variables())}
        # Any other variable would silently keep the value that it has now.
        if others := stored.keys() - live.keys() - {_key("train_step"), _OBJECT_GRAPH}:
            raise ValueError(f"the policy holds {min(others)}, which is not among its variables()")
        self._tensors = stored | live


def _named(specs: Any, stem: str) -> Any:
    """With names that TensorFlow accepts and tells apart, which it may not do with the keys."""

    def named(spec: Any, name: str) -> Any:
        if isinstance(spec, BoundedTensorSpec):
            return BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, name)
        return tf.TensorSpec(spec.shape, spec.dtype, name)

    names = identifiers(stem, list(tf.__internal__.nest.yield_flat_paths(specs)))
    return tf.nest.pack_sequence_as(specs, list(map(named, tf.nest.flatten(specs), names)))


def _key(path: str) -> str:
    return f"{path}/.ATTRIBUTES/VARIABLE_VALUE"
