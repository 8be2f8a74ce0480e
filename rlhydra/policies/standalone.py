"""A policy as a model that needs nothing but TensorFlow, TensorFlow Lite or ONNX Runtime."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tf_agents.policies import TFPolicy

from rlhydra.envs.portable.nests import identifiers
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import ConfigError
from rlhydra.policies.folders import LITE_FILE, ONNX_FILE
from rlhydra.policies.in_onnx import NEXT_STATE, STATE, write_page
from rlhydra.policies.saving import DeployedPolicy

_OPSET = 17


def write_saved_model(policy: TFPolicy, spaces: Spaces, folder: Path) -> None:
    _write(DeployedPolicy(policy, spaces), spaces, folder)


def write_tflite(policy: TFPolicy, spaces: Spaces, folder: Path) -> None:
    deployed = DeployedPolicy(policy, spaces, widest="float32")  # Lite has no float64
    with tempfile.TemporaryDirectory(prefix="rlhydra-") as model:
        _write(deployed, spaces, Path(model))
        try:
            (folder / LITE_FILE).write_bytes(
                tf.lite.TFLiteConverter.from_saved_model(model).convert()
            )
        except ConverterError as error:
            raise ConfigError(f"--format tflite cannot hold this policy: {error}") from None


def write_onnx(policy: TFPolicy, spaces: Spaces, folder: Path) -> None:
    import tf2onnx
    from onnx.defs import has

    from rlhydra.backend.onnx_operations import HANDLERS

    _, serving = _model(DeployedPolicy(policy, spaces), spaces, NEXT_STATE)
    try:
        model, _ = tf2onnx.convert.from_function(
            serving,
            serving.input_signature,
            opset=_OPSET,
            custom_op_handlers=dict(HANDLERS),
        )
    except ValueError as error:
        raise ConfigError(f"--format onnx cannot hold this policy: {error}") from None
    if lacking := sorted({node.op_type for node in model.graph.node if not has(node.op_type)}):
        raise ConfigError(f"--format onnx: ONNX has no {', '.join(lacking)}, which the policy uses")
    (folder / ONNX_FILE).write_bytes(model.SerializeToString())
    write_page(folder)


WRITERS: dict[str, Callable[[TFPolicy, Spaces, Path], None]] = {
    "saved_model": write_saved_model,
    "tflite": write_tflite,
    "onnx": write_onnx,
}


def _write(policy: TFPolicy, spaces: Spaces, folder: Path) -> None:
    model, serving = _model(policy, spaces)
    tf.saved_model.save(model, str(folder), serving)


def _model(policy: TFPolicy, spaces: Spaces, state_name: str = STATE) -> tuple[tf.Module, Any]:
    """With its signature, whose new state has that name.

    All of a policy's memories are one tensor, which has no columns if there are none.
    """
    memories = tf.nest.flatten(policy.policy_state_spec)
    widths = [spec.shape.num_elements() for spec in memories]
    state_spec = tf.TensorSpec([None, sum(widths)], tf.float32, STATE)
    leaf_specs = [
        tf.TensorSpec([None, *leaf.shape], leaf.dtype, name)
        for leaf, name in zip(spaces.leaves, spaces.input_names, strict=True)
    ]

    def act(observation: Any, state: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        batch = tf.shape(tf.nest.flatten(observation)[0])[:1]
        parts = tf.split(state, widths, 1) if memories else []
        parts = [tf.reshape(p, [-1, *spec.shape]) for p, spec in zip(parts, memories, strict=True)]
        step = policy.action(
            as_time_step(observation, tf.zeros(batch, tf.bool)),
            tf.nest.pack_sequence_as(policy.policy_state_spec, parts),
        )
        after = zip(tf.nest.flatten(step.state), widths, strict=True)
        parts = [tf.reshape(part, [-1, width]) for part, width in after]
        return step.action, tf.concat(parts, 1) if memories else state

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = spaces.nest(inputs[: len(leaf_specs)])
        action, state = act(observation, inputs[-1] if memories else None)
        names = identifiers("action", spaces.action.paths)
        return dict(zip(names, tf.nest.flatten(action), strict=True)) | (
            {state_name: state} if memories else {}
        )

    def graph(function: Callable[..., Any], *specs: Any) -> Any:
        return tf.function(function, input_signature=specs, autograph=False)

    model = tf.Module()
    model.weights = list(policy.variables())
    model.act = graph(act, spaces.nest(leaf_specs), state_spec)
    model.initial_state = graph(
        lambda batch_size: tf.zeros([batch_size, sum(widths)]), tf.TensorSpec([], tf.int32)
    )
    return model, graph(serve, *leaf_specs, *([state_spec] if memories else []))
