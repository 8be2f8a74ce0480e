"""Actors and critics: an encoder, hidden layers and an output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks.network import Network

from rlhydra.networks.distributions import SquashedNormal
from rlhydra.networks.encoders import Encoder
from rlhydra.networks.layers import Mlp

_LOG_SCALE_RANGE = (-20.0, 2.0)


class SquashedActor(Network):
    """Observation to a distribution over actions in [-1, 1]."""

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        rng: np.random.Generator,
        hidden: Sequence[int],
    ) -> None:
        super().__init__(observation_spec)
        self._encoder = Encoder(observation_spec)
        self._mlp = Mlp(rng, hidden, 2 * action_spec.shape[0])

    def call(self, observation: Any, network_state: Any = ()) -> tuple[SquashedNormal, Any]:
        loc, log_scale = tf.split(self._mlp(self._encoder(observation)), 2, axis=-1)
        return SquashedNormal(loc, tf.clip_by_value(log_scale, *_LOG_SCALE_RANGE)), network_state


class Critic(Network):
    """(observation, action) to a value."""

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        rng: np.random.Generator,
        hidden: Sequence[int],
    ) -> None:
        super().__init__((observation_spec, action_spec))
        self._encoder = Encoder(observation_spec)
        self._mlp = Mlp(rng, hidden, 1)

    def call(self, inputs: Any, network_state: Any = ()) -> tuple[tf.Tensor, Any]:
        observation, action = inputs
        features = tf.concat([self._encoder(observation), action], -1)
        return tf.squeeze(self._mlp(features), -1), network_state
