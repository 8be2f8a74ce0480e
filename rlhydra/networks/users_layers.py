"""The user's own encoder and torso, which may be any Keras layer."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from hydra.utils import get_object

from rlhydra.config.secret_references import revealed
from rlhydra.envs.specs import MASK_APART_NAME
from rlhydra.errors import ConfigError
from rlhydra.networks.encoders import is_numbers, numbers
from rlhydra.networks.layers import Mlp
from rlhydra.networks.normalization import BatchRenormalization, Standardizer
from rlhydra.seeding import draw_seed


class UsersEncoder(tf.keras.layers.Layer):
    """Shows the user's layer one batch axis. If the agent normalises numbers, it does so first."""

    def __init__(
        self,
        spec: Any,
        rng: np.random.Generator,
        standardizer: Standardizer | None,
        keys: Mapping[str, Any],
    ) -> None:
        super().__init__(autocast=False)
        self._specs = tf.nest.flatten(spec)
        self._normalizer: Any = standardizer and standardizer.normalizer
        self.columns: Any = standardizer and standardizer.columns
        self._target = keys["_target_"]
        if standardizer:
            spec = tf.nest.map_structure(
                lambda s: tf.TensorSpec(s.shape) if is_numbers(s) else s, spec
            )
        self._unwraps = self._specs[0].name == MASK_APART_NAME  # to the environment's own nest
        spec = spec["observation"] if self._unwraps else spec
        self._layer = _made("network.encoder", keys, spec, rng)

    def call(self, observation: Any, training: bool = False) -> tf.Tensor:
        pairs = zip(self._specs, tf.nest.flatten(observation), strict=True)
        leaves = [tf.reshape(leaf, [-1, *spec.shape]) for spec, leaf in pairs]
        if self._normalizer and (plain := numbers(list(self._specs), leaves)) is not None:
            shapes = {at: s.shape for at, s in enumerate(self._specs) if is_numbers(s)}
            parts = tf.split(
                self._normalizer.standardize(plain, self.columns),
                [s.num_elements() for s in shapes.values()],
                1,
            )
            for (at, shape), part in zip(shapes.items(), parts, strict=True):
                leaves[at] = tf.reshape(part, [-1, *shape])
        # Keras hands `training` on to the layers that take it.
        nest = tf.nest.pack_sequence_as(observation, leaves)
        features = self._layer(nest["observation"] if self._unwraps else nest)
        return _rows(features, f"network.encoder: {self._target}")


class UsersTorso(tf.keras.layers.Layer):
    """`options` are those of `Mlp`. The user's `_target_` is given the ones that it names.

    Unless it names `outputs`, a linear layer follows it. Unless it names `renorm_warmup`, the
    batch renormalisation that an agent asks for comes before and after it.
    """

    def __init__(
        self, rng: np.random.Generator, keys: Mapping[str, Any], options: dict[str, Any]
    ) -> None:
        super().__init__()
        target = keys["_target_"]
        named = inspect.signature(get_object(target)).parameters
        given = {name: value for name, value in options.items() if name in named} | dict(keys)
        own_rng = np.random.default_rng(draw_seed(rng))  # since the layer is made only later
        self._make = lambda spec: _made("network.torso", given, spec, own_rng)
        self._name_in_errors, self._outputs = f"network.torso: {target}", options["outputs"]
        warmup = None if "renorm_warmup" in named else options["renorm_warmup"]
        self._before = None if warmup is None else BatchRenormalization(warmup)
        self._after, self.makes_its_outputs = None, "outputs" in named
        if not self.makes_its_outputs:
            self._after = Mlp(rng, [], self._outputs, "linear", options["output_gain"], warmup)

    def build(self, shape: tf.TensorShape) -> None:
        self._layer = self._make(tf.TensorSpec(shape[1:]))

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = self._before(features) if self._before else features
        outputs = _rows(self._layer(features), self._name_in_errors)
        outputs = self._after(outputs) if self._after else outputs
        if outputs.shape[1] != self._outputs:
            raise ConfigError(
                f"{self._name_in_errors} gives {outputs.shape[1]} outputs, not {self._outputs}"
            )
        return outputs


def _made(key: str, keys: Mapping[str, Any], spec: Any, rng: np.random.Generator) -> Any:
    arguments = dict(keys)
    target = arguments.pop("_target_")
    layer = get_object(target)(spec, rng, **revealed(arguments))
    if not isinstance(layer, tf.keras.layers.Layer):
        raise ConfigError(f"{key}: {target} gave a {type(layer).__name__}, not a Keras layer")
    if layer.stateful:
        raise ConfigError(
            f"{key}: {target} has a layer with stateful=True, which would carry one batch's state "
            "into the next. agent.recurrent=true gives a memory over an episode's steps."
        )
    return layer


def _rows(values: Any, source: str) -> tf.Tensor:
    if not tf.is_tensor(values) or values.shape.rank != 2:
        found = tf.nest.map_structure(lambda value: getattr(value, "shape", value), values)
        raise ConfigError(f"{source} must give one tensor of [batch, features], not {found}")
    return tf.cast(values, tf.float32)
