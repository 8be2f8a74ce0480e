"""Actors and critics: an encoder, perhaps a memory, hidden layers and an output."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks.network import Network

from rlhydra.backend.tracing import is_taped
from rlhydra.envs.actions import from_spec
from rlhydra.envs.portable.nests import part_of
from rlhydra.errors import ConfigError
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.distributions import DiagonalNormal, Factored, SquashedNormal
from rlhydra.networks.encoders import allowed_actions, is_mask
from rlhydra.networks.layers import Memory
from rlhydra.networks.structure import declare_target

_FORBIDDEN = -1e9  # the logit or value of a masked action; finite, so that 0 times it is 0
_LEARNING = ContextVar("learning", default=frozenset[int]())  # each replica has a thread
_ENCODED: ContextVar[dict[Any, tf.Tensor] | None] = ContextVar("encoded", default=None)


class History(NamedTuple):
    """B sequences of T steps as a recurrent network needs them. It stands in for an observation."""

    observations: Any  # [B, T, ...]
    states: Any  # each network's memory, [B, ...], before it has read anything of the sequence
    opening: Any = ()  # of next observations: the one before the first, [B, ...]

    @property
    def steps(self) -> int:
        return int(tf.nest.flatten(self.observations)[0].shape[1])


@contextlib.contextmanager
def learning(networks: Sequence[Any]) -> Iterator[None]:
    """Meanwhile these networks run in Keras' training mode, with dropout and batch statistics.

    An encoder that they share reads each batch once, so that one gradient passes back through it.
    """
    tokens = _LEARNING.set(frozenset(map(id, networks))), _ENCODED.set({})
    try:
        yield
    finally:
        _LEARNING.reset(tokens[0])
        _ENCODED.reset(tokens[1])


class _BuiltAtOnce(type(Network)):  # type: ignore[misc]
    """Makes a network's variables once the constructor of its own class has finished."""

    def __call__(cls, *arguments: Any, **keys: Any) -> Any:
        network = super().__call__(*arguments, **keys)
        network.create_variables()
        return network


class Head(Network, metaclass=_BuiltAtOnce):
    """An update uses `at`. `call` takes one step, and gives the memory's new state too.

    The memory sees observations only, so one pass over a sequence serves any actions.
    """

    value_shape: tuple[int, ...] = ()  # of what a critic learns for each step

    def __init__(
        self, plan: Architecture, outputs: int, output_gain: float = 1.0, input_spec: Any = None
    ) -> None:
        state_spec = tf.TensorSpec([2 * plan.memory]) if plan.memory else ()
        super().__init__(input_spec or plan.observation_spec, state_spec)
        self.memory_slot = 0  # which of the collecting policy's states is this network's
        self._trains_encoder, self.side = plan.trains_encoder, plan.side
        self._seen = functools.partial(part_of, paths=plan.observes)
        self.observes = ", ".join(".".join(map(str, path)) for path in plan.observes or ()) or "all"
        self._encoder = plan.make_encoder()
        self._memory = Memory(plan.rng, plan.memory) if plan.memory else None
        self._mlp, self.output_size = plan.make_torso(outputs, output_gain), outputs
        # Then a row's output depends on that row alone, also in training mode.
        self.is_rowwise = not (plan.encoder or plan.torso) and plan.renorm_warmup is None

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """Without those of a shared encoder that other networks train."""
        others = set() if self._trains_encoder else set(map(id, self._encoder.variables))
        return [variable for variable in super().trainable_variables if id(variable) not in others]

    @property
    def torso_kernels(self) -> list[tf.Variable]:
        """The matrices after the encoder and the memory, each [inputs, units]."""
        return [weight for weight in self._mlp.trainable_variables if weight.shape.rank == 2]

    def values_of(self, outputs: tf.Tensor) -> tf.Tensor:
        """What the torso's outputs, [N, output_size], stand for. A warm start compares it."""
        return outputs

    def sections(self) -> dict[str, tf.keras.layers.Layer]:
        memory = {"memory": self._memory} if self._memory else {}
        return {"encoder": self._encoder, **memory, "torso": self._mlp}

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        features, state = self.features(observation, network_state)
        return self.output_for(features, training=training), state

    def at(self, observation: Any) -> Any:
        """The output for each of the N steps in `batch.observation` or `batch.next_observation`."""
        return self.output_for(self.features_at(observation))

    def features_at(self, observation: Any) -> tf.Tensor:
        """[N, features]"""
        if not isinstance(observation, History):
            if self._memory is not None:
                raise ValueError(
                    "a recurrent network's `at` needs a batch's observation. For one step, call "
                    "network(observations, network_state=network.get_initial_state(N))"
                )
            return self.features(observation)[0]
        state = () if self._memory is None else observation.states[self.memory_slot]
        if self._memory is not None and tf.nest.flatten(observation.opening):
            state = self.features(observation.opening, state)[1]
        return self.features(observation.observations, state, observation.steps)[0]

    def copy(self, **renaming: Any) -> "Head":
        """A network of the same shape with weights of its own, as stock agents make targets."""
        arguments: dict[str, Any] = {
            name: value.for_targets() if isinstance(value, Architecture) else value
            for name, value in self._saved_kwargs.items()
        }
        copy = type(self)(**arguments)
        copy.memory_slot = self.memory_slot
        return copy

    def make_target(self) -> "Head":
        """A copy that starts with the same weights, and is known as this network's target."""
        target = self.copy()
        target.set_weights(self.get_weights())
        declare_target(target, self)
        return target

    def features(self, observation: Any, state: Any = (), steps: int = 1) -> tuple[tf.Tensor, Any]:
        training = self._trains_encoder and id(self) in _LEARNING.get()
        features = self._encoded(self._seen(observation), training)
        if not self._trains_encoder:
            features = tf.stop_gradient(features)
        if self._memory is None:
            return features, state
        remembered, state = self._memory(features, state, steps)
        return tf.concat([features, remembered], -1), state

    def _encoded(self, observation: Any, training: bool) -> tf.Tensor:
        known, leaves = _ENCODED.get(), tf.nest.flatten(observation)
        # A gradient by the observation needs a pass that its own tape has seen.
        if known is None or not training or not all(map(tf.is_tensor, leaves)) or is_taped(leaves):
            return self._encoder(observation, training=training)
        graph = tf.compat.v1.get_default_graph()  # a condition's branches each have their own
        key = (id(self._encoder), graph, *(leaf.ref() for leaf in leaves))
        if key not in known or not is_taped([known[key]]):
            known[key] = self._encoder(observation, training=True)
        return known[key]

    def output_for(self, features: tf.Tensor, training: bool = False) -> Any:
        return self._mlp(features, training=training or id(self) in _LEARNING.get())


class SquashedActor(Head):
    """A distribution over actions in [-1, 1]."""

    log_scale_range = (-20.0, 2.0)

    def __init__(self, plan: Architecture) -> None:
        super().__init__(plan, 2 * plan.action_size)

    def output_for(self, features: tf.Tensor, training: bool = False) -> SquashedNormal:
        loc, spread = tf.split(super().output_for(features, training), 2, axis=-1)
        return SquashedNormal(loc, self._log_scale(spread))

    def _log_scale(self, spread: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(spread, *self.log_scale_range)


class NarrowActor(SquashedActor):
    """The same, with a log-deviation that is squashed into [-5, 0] (Wu et al. 2019)."""

    def _log_scale(self, spread: tf.Tensor) -> tf.Tensor:
        return 2.5 * (tf.tanh(spread) - 1)

    def propose(self, observation: Any, noise: tf.Tensor) -> tf.Tensor:
        policy = self(observation)[0]
        return tf.tanh(policy.loc + tf.exp(policy.log_scale) * noise)


class DeterministicActor(Head):
    def __init__(self, plan: Architecture) -> None:
        super().__init__(plan, plan.action_size)

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.tanh(super().output_for(features, training))


class GaussianActor(Head):
    """An unbounded Gaussian, whose spread is learned but the same in every state."""

    def __init__(
        self,
        plan: Architecture,
        initial_log_std: float,
        squash_mean: bool = False,
        log_std_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(plan, plan.action_size, output_gain=0.01)
        self.squash_mean, self._log_std_range = squash_mean, log_std_range
        start = tf.keras.initializers.Constant(initial_log_std)
        self._log_std = self.add_weight("log_std", (plan.action_size,), initializer=start)

    def output_for(self, features: tf.Tensor, training: bool = False) -> DiagonalNormal:
        loc, log_std = super().output_for(features, training), self._log_std
        if self._log_std_range:
            log_std = tf.clip_by_value(log_std, *self._log_std_range)
        loc = tf.tanh(loc) if self.squash_mean else loc
        return DiagonalNormal(loc, tf.broadcast_to(log_std, tf.shape(loc)))


class ActionScores(Head):
    """A number for each choice, such as DQN's values. Those that a mask forbids are -1e9.

    Outputs for any continuous axes come first. The mask travels at the end of the features.
    """

    def __init__(self, plan: Architecture, output_gain: float = 1.0, outputs: int = 0) -> None:
        super().__init__(plan, outputs or plan.action_size, output_gain)
        self._specs = tf.nest.flatten(plan.observation_spec)
        masks = [spec.shape.num_elements() for spec in self._specs if is_mask(spec)]
        self._masked, self._free = sum(masks), plan.action_size - sum(masks)

    def features(self, observation: Any, state: Any = (), steps: int = 1) -> tuple[tf.Tensor, Any]:
        features, state = super().features(observation, state, steps)
        if self._masked:
            allowed = allowed_actions(list(self._specs), observation)
            features = tf.concat([features, tf.cast(allowed, tf.float32)], -1)
        return features, state

    def output_for(self, features: tf.Tensor, training: bool = False) -> Any:
        scores = self.values_of(self._outputs(features, training))
        if not self._masked:
            return scores
        allowed = tf.pad(features[:, -self._masked :], [[0, 0], [self._free, 0]], constant_values=1)
        return tf.where(allowed > 0, scores, _FORBIDDEN)

    def _outputs(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        own = features[:, : -self._masked] if self._masked else features
        return super().output_for(own, training)

    def of(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        """The scores of these actions alone, [N]."""
        scores = self.at(observation)
        return tf.reduce_sum(scores * tf.one_hot(action, scores.shape[-1]), -1)


class CategoricalActor(ActionScores):
    def __init__(self, plan: Architecture) -> None:
        super().__init__(plan, output_gain=0.01)

    def output_for(self, features: tf.Tensor, training: bool = False) -> Any:
        return tfp.distributions.Categorical(logits=super().output_for(features, training))


class FactoredActor(ActionScores):
    """Independent Gaussians and categoricals, for an action of several parts."""

    def __init__(self, plan: Architecture, initial_log_std: float) -> None:
        super().__init__(plan, output_gain=0.01)
        counts = np.array(from_spec(plan.action_spec).counts)
        self._numbers = numbers = plan.action_size - int(counts.sum())
        # Each part's logits in a row of one length, padded with a forbidden one.
        places = np.arange(counts.max())
        self._places = np.where(
            places < counts[:, None], (counts.cumsum() - counts)[:, None] + places, counts.sum()
        )
        start = tf.keras.initializers.Constant(initial_log_std)
        self._log_std = (
            self.add_weight("log_std", (numbers,), initializer=start) if numbers else None
        )

    def output_for(self, features: tf.Tensor, training: bool = False) -> Factored:
        outputs = super().output_for(features, training)
        loc, logits = outputs[:, : self._numbers], outputs[:, self._numbers :]
        logits = tf.pad(logits, [[0, 0], [0, 1]], constant_values=_FORBIDDEN)
        log_scale = loc if self._log_std is None else tf.broadcast_to(self._log_std, tf.shape(loc))
        return Factored(loc, log_scale, tf.gather(logits, self._places, axis=1))


def stochastic_actor(
    plan: Architecture, initial_log_std: float = 0.0, squash_mean: bool = False
) -> Head:
    """With the head that the action space asks for."""
    if squash_mean and from_spec(plan.action_spec).head != "gaussian":
        raise ConfigError("agent.squash_mean: needs an action that is one Box")
    heads = {
        "gaussian": lambda: GaussianActor(plan, initial_log_std, squash_mean),
        "categorical": lambda: CategoricalActor(plan),
        "factored": lambda: FactoredActor(plan, initial_log_std),
    }
    return heads[from_spec(plan.action_spec).head]()


class Value(Head):
    def __init__(self, plan: Architecture) -> None:
        super().__init__(plan, 1)

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.squeeze(super().output_for(features, training), -1)


class Conditioned(Head):
    """A vector from (observation, another vector of `size` numbers)."""

    def __init__(self, plan: Architecture, size: int, outputs: int) -> None:
        super().__init__(plan, outputs, input_spec=(plan.observation_spec, tf.TensorSpec([size])))

    def call(
        self, inputs: Any, step_type: Any = None, network_state: Any = (), training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        observation, vector = inputs
        features, state = self.features(observation, network_state)
        return self.given(features, vector, training), state

    def at(self, observation: Any, vector: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        """`vector` is [N, size], or [samples, N, size] for an output with both those axes."""
        return self.given(self.features_at(observation), vector)

    def given(self, features: tf.Tensor, vector: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`vector` may have an axis of samples in front, and one row for all of the batch."""
        vector = vector if tf.is_tensor(vector) else tf.constant(vector, tf.float32)
        if vector.shape.rank == 2:
            return self.output_for(tf.concat([features, vector], -1), training)
        samples, _, size = vector.shape
        rows = tf.reshape(
            tf.broadcast_to(vector, [samples, tf.shape(features)[0], size]), [-1, size]
        )
        outputs = self.given(tf.tile(features, [samples, 1]), rows, training)
        return tf.reshape(outputs, [samples, -1, *outputs.shape[1:]])


class Critic(Conditioned):
    """The value of (observation, action): `critic.at(batch.observation, batch.action)` is [N]."""

    def __init__(self, plan: Architecture) -> None:
        super().__init__(plan, plan.action_size, 1)

    def output_for(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.squeeze(super().output_for(features, training), -1)

    def value(self, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """For a row of features and an action for each step of a batch, also of sequences."""
        return self.given(features, tf.reshape(action, [-1, action.shape[-1]]))
