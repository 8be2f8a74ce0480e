"""Writes an agent's greedy policy, acting in the environment's own bounds."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep

from rlhydra.backend.direct_call import trace
from rlhydra.backend.keras_settings import without_layer_traces
from rlhydra.backend.tracing import inputs_in_use
from rlhydra.envs.portable.nests import Place, identifiers, nested, part_of
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import ConfigError
from rlhydra.policies.folders import DESCRIPTION_FILE, FORMAT_VERSION, WEIGHTS_FILE
from rlhydra.system.arrays import to_bytes
from rlhydra.system.files import replacing_folder, write_json

_GRAPH_FILES = ("saved_model.pb", "policy_specs.pbtxt")
_VARIABLES = "variables/variables"
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class DeployedPolicy(TFPolicy):
    """It takes only the leaves in `spaces`. `widest` is the type in which actions are scaled."""

    def __init__(self, policy: TFPolicy, spaces: Spaces, widest: str = "float64") -> None:
        action, paths = spaces.action, [leaf.path for leaf in spaces.leaves]
        parts = getattr(action, "parts", [action])
        spec = nested(action.paths, [BoundedTensorSpec(*part.env_spec(widest)) for part in parts])
        step = policy.time_step_spec
        step = step._replace(observation=part_of(step.observation, paths))
        specs = {"step": step, "action": spec, "state": policy.policy_state_spec}
        # The base class clips to the spec.
        super().__init__(*map(_named, specs.values(), specs))
        self._policy = policy
        self._space, self._widest = action, widest
        if len(paths) < len(tf.nest.flatten(policy.time_step_spec.observation)):
            _require_acting_without(policy, paths)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        given = dict(_by_path(time_step.observation))
        batch = tf.shape(time_step.step_type)

        def leaf(path: Place, spec: tf.TensorSpec) -> tf.Tensor:
            """Any value will do for one that the policy does not read."""
            if path in given:
                return given[path]
            return tf.zeros(tf.concat([batch, np.array(spec.shape, np.int32)], 0), spec.dtype)

        specs = self._policy.time_step_spec.observation
        whole = tf.nest.pack_sequence_as(specs, [leaf(*entry) for entry in _by_path(specs)])
        step = self._policy.distribution(time_step._replace(observation=whole), policy_state)
        return PolicyStep(self._space.to_env_in_graph(step.action.mode(), self._widest), step.state)


class PolicyWriter:
    """Serialising the graph takes a second, so that is done once. Later saves reuse its files."""

    def __init__(self, policy: TFPolicy, spaces: Spaces, of_agent: Spaces) -> None:
        self._policy = DeployedPolicy(policy, spaces)
        self._description = {
            "format_version": FORMAT_VERSION,
            "spaces": msgspec.to_builtins(spaces),
        }
        if of_agent != spaces:
            self._description["agent_spaces"] = msgspec.to_builtins(of_agent)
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


def _by_path(nest: Any) -> Iterator[tuple[Place, Any]]:
    return zip(tf.__internal__.nest.yield_flat_paths(nest), tf.nest.flatten(nest), strict=True)


def _require_acting_without(policy: TFPolicy, seen: Sequence[Place]) -> None:
    """A user's policy may read the observation past its actor, or act by a critic."""

    def act(observation: Any, state: Any) -> Any:
        step = policy.distribution(as_time_step(observation, tf.constant([False])), state)
        return step.action.mode(), step.state

    specs = policy.time_step_spec.observation, policy.policy_state_spec
    traced = trace(
        act, tf.nest.map_structure(lambda s: tf.TensorSpec([1, *s.shape], s.dtype), specs)
    )
    used = inputs_in_use(traced)
    for at, (path, _) in enumerate(_by_path(specs[0])):
        if at in used and path not in seen:
            raise ConfigError(
                f"network.actor.observes: the agent's policy also reads {'.'.join(map(str, path))}"
            )


def _named(specs: Any, stem: str) -> Any:
    """With names that TensorFlow accepts and tells apart, which it may not do with the keys."""

    def named(spec: Any, name: str) -> Any:
        if isinstance(spec, BoundedTensorSpec):
            return BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum, name)
        return tf.TensorSpec(spec.shape, spec.dtype, name)

    names = identifiers(stem, [path for path, _ in _by_path(specs)])
    return tf.nest.pack_sequence_as(specs, list(map(named, tf.nest.flatten(specs), names)))


def _key(path: str) -> str:
    return f"{path}/.ATTRIBUTES/VARIABLE_VALUE"
