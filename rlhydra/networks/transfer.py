"""Copies weights from another agent's network, if they will mean the same here."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.errors import ConfigError
from rlhydra.networks.encoders import Encoder
from rlhydra.networks.heads import (
    DeterministicActor,
    GaussianActor,
    Head,
    NarrowActor,
    SquashedActor,
)
from rlhydra.networks.layers import Mlp
from rlhydra.networks.normalization import Normalizer
from rlhydra.networks.users_layers import UsersTorso

Arrays = list[np.ndarray]
_CONTINUOUS_ACTORS = (DeterministicActor, GaussianActor, SquashedActor)
_SLOPE = 2.5  # a `NarrowActor`'s log-deviation is near this times (output - 1)


class Transfer:
    """Gathers every new value before any is set. `notices` say what is not taken as it was."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self.other_actions: str | None = None  # why the actor will not act as the source's did
        self.normalizers: list[Normalizer] = []  # that have been given statistics
        self._values: dict[int, tuple[tf.Variable, np.ndarray]] = {}

    def part(self, name: str, theirs: Any, ours: Any) -> None:
        """Each is a network, any other Keras layer, or a variable."""
        if not (isinstance(theirs, Head) and isinstance(ours, Head)):
            self._layer(name, theirs, ours)
            return
        source, sections = theirs.sections(), ours.sections()
        if source.keys() != sections.keys():
            raise _misfit(name, _arrays(theirs), _weights(ours))
        torso = _arrays(source["torso"])
        if _normalizer(theirs) and not _normalizer(ours):
            torso = self._standardising(name, theirs, torso)
        self._encoder(name, theirs, ours)
        if "memory" in sections:
            self._layer(name, source["memory"], sections["memory"])
        if all(isinstance(network, _CONTINUOUS_ACTORS) for network in (theirs, ours)):
            torso = self._as_our_outputs(theirs, ours, torso)
        self._layer(name, source["torso"], sections["torso"], torso)
        if theirs.output_size == ours.output_size and not _read_alike(theirs, ours):
            raise ConfigError(
                f"init.run: its {name} has weights that fit, but its outputs stand for other "
                "values here, as with quantiles for atoms, or atoms with other bounds. Make the "
                "agents' keys agree, or take only init.parts=[encoder]"
            )
        outside = [_outside_sections(network) for network in (theirs, ours)]
        if isinstance(theirs, GaussianActor) == isinstance(ours, GaussianActor):
            self._set(name, [weight.numpy() for weight in outside[0]], outside[1])

    def encoder(self, name: str, theirs: Head, ours: Head) -> None:
        """Alone, so that the torso stays as it is."""
        if _normalizer(theirs) and not _normalizer(ours):
            raise _needs_normalizing(name, True)
        if not ours.sections()["encoder"].variables:
            raise ConfigError("init.parts: the encoder has no weights, since there is no image")
        self._encoder(name, theirs, ours)

    def carry_out(self) -> None:
        for variable, value in self._values.values():
            variable.assign(value)

    def _encoder(self, name: str, theirs: Head, ours: Head) -> None:
        if theirs.observes != ours.observes:
            raise ConfigError(
                f"init.run: its {name} observes {theirs.observes}, and this run's {ours.observes}. "
                "Make the network keys agree, or leave it out with init.parts"
            )
        if normalizer := _normalizer(ours):
            if not (source := _normalizer(theirs)):
                raise _needs_normalizing(name, False)
            self._set(name, source.get_weights(), normalizer.weights)
            self.normalizers.append(normalizer)
        self._layer(name, theirs.sections()["encoder"], ours.sections()["encoder"])

    def _layer(self, name: str, theirs: Any, ours: Any, values: Arrays | None = None) -> None:
        self._set(name, _arrays(theirs) if values is None else values, _weights(ours))
        before, now = (", ".join(_operations(layer)) for layer in (theirs, ours))
        if before != now:
            raise ConfigError(
                f"init.run: its {name} has weights that fit, but computes [{before}], and this "
                f"run's [{now}]. Make agent.activation and the network keys agree"
            )

    def _set(self, name: str, values: Arrays, variables: Sequence[tf.Variable]) -> None:
        if [value.shape for value in values] != [tuple(v.shape) for v in variables]:
            raise _misfit(name, values, variables)
        for value, variable in zip(values, variables, strict=True):
            _, earlier = self._values.setdefault(id(variable), (variable, value))
            if not np.array_equal(earlier, value):
                raise ConfigError(
                    f"network.share_encoder: the networks of init.run have encoders of their own, "
                    f"and its {name}'s is not the first that was taken. Name one part in init.parts"
                )

    def _standardising(self, name: str, theirs: Head, torso: Arrays) -> Arrays:
        """The torso's weights, with the normaliser worked into its first layer."""
        encoder, *_, layers = sections = list(theirs.sections().values())
        plain = len(sections) == 2 and type(encoder) is Encoder and type(layers) is Mlp
        if not (plain and type(layers.first_layer) is tf.keras.layers.Dense):
            raise _needs_normalizing(name, True)
        mean, factor = (values[encoder.columns] for values in _normalizer(theirs).get_weights())
        kernel, bias, *rest = torso
        of_numbers = kernel[: len(mean)] * factor[:, None]
        if np.abs(mean * factor).max() > 100:  # the sums would cancel, and float32 lose them
            raise _needs_normalizing(name, True)
        self.notices.append(
            "init.run standardises observations, and this run does not. Its statistics have been "
            "worked into the first layers; agent.normalize_observations=true keeps them apart."
        )
        return [np.vstack([of_numbers, kernel[len(mean) :]]), bias - mean @ of_numbers, *rest]

    def _as_our_outputs(self, theirs: Head, ours: Head, torso: Arrays) -> Arrays:
        """Actors agree on the outputs for the mean, which come first, but not on the spread."""
        spreads = [_spread(network) for network in (theirs, ours)]
        squashing = [getattr(network, "squash_mean", True) for network in (theirs, ours)]
        if squashing[0] != squashing[1]:
            self.other_actions = (
                f"The actor's mean goes through tanh only in "
                f"{'init.run' if squashing[0] else 'this run'}, so large actions differ."
            )
        if spreads[0] == spreads[1]:
            return torso
        own = _arrays(ours.sections()["torso"])
        at, ours_at = _output_kernel(theirs), _output_kernel(ours)
        size, (kernel, bias) = _action_size(theirs), torso[at : at + 2]
        if (size, len(kernel)) != (_action_size(ours), len(own[ours_at])):
            raise _misfit("actor", torso, _weights(ours.sections()["torso"]))
        spread = own[ours_at][:, size:], own[ours_at + 1][size:]
        if spreads == ["narrow", "clipped"]:
            spread = _SLOPE * kernel[:, size:], _SLOPE * (bias[size:] - 1)
        elif spreads[1] is not None:
            self.notices.append("The actor takes its mean from init.run, and has a new spread.")
        outputs = [
            np.concatenate([a[..., :size], b], -1)
            for a, b in zip((kernel, bias), spread, strict=True)
        ]
        return [*torso[:at], *outputs, *torso[at + 2 :]]


def _weights(holder: Any) -> list[tf.Variable]:
    """Those that are trained and then the others, without a normaliser's."""
    if isinstance(holder, tf.Variable):
        return [holder]
    apart = set(map(id, normalizer.weights)) if (normalizer := _normalizer(holder)) else set()
    return [weight for weight in holder.weights if id(weight) not in apart]


def _arrays(holder: Any) -> Arrays:
    return [weight.numpy() for weight in _weights(holder)]


def _normalizer(layer: Any) -> Any:
    return next((m for m in layer.submodules if isinstance(m, Normalizer)), None)


def _outside_sections(network: Head) -> list[tf.Variable]:
    inside = {id(weight) for section in network.sections().values() for weight in section.weights}
    return [weight for weight in network.weights if id(weight) not in inside]


def _operations(holder: Any) -> Iterator[str]:
    """What the shapes of its weights do not tell."""
    for layer in getattr(holder, "submodules", ()):
        if activation := getattr(layer, "activation", None):
            yield getattr(activation, "__name__", type(activation).__name__)
        elif hasattr(layer, "reading"):
            yield layer.reading
        elif getattr(layer, "weights", ()) and not (
            layer.submodules or isinstance(layer, Normalizer)
        ):
            yield type(layer).__name__


def _read_alike(theirs: Head, ours: Head) -> bool:
    outputs = tf.constant(np.random.default_rng(0).normal(size=(4, ours.output_size)), tf.float32)
    before, now = (np.ravel(network.values_of(outputs)) for network in (theirs, ours))
    return before.shape == now.shape and np.allclose(before, now)


def _spread(actor: Head) -> str | None:
    if isinstance(actor, SquashedActor):
        return "narrow" if isinstance(actor, NarrowActor) else "clipped"
    return "constant" if isinstance(actor, GaussianActor) else None


def _action_size(actor: Head) -> int:
    return int(actor.torso_kernels[-1].shape[1]) // (2 if isinstance(actor, SquashedActor) else 1)


def _output_kernel(actor: Head) -> int:
    """Its place among the torso's weights, before its bias."""
    torso = actor.sections()["torso"]
    if isinstance(torso, UsersTorso) and torso.makes_its_outputs:
        raise ConfigError(
            "init.run: its actor gives other outputs than this run's, and a torso that takes "
            "`outputs` cannot be cut to fit. Leave the actor out with init.parts"
        )
    return len(torso.trainable_weights) - 2


def _misfit(name: str, values: Arrays, variables: Sequence[tf.Variable]) -> ConfigError:
    before, now = (
        " ".join("x".join(map(str, w.shape)) or "1" for w in some) for some in (values, variables)
    )
    return ConfigError(
        f"init.run: its {name} has weights of the shapes [{before}], and this run's [{now}]. "
        "Make the spaces, agent.hidden and the network keys agree, or leave it out with init.parts"
    )


def _needs_normalizing(name: str, wanted: bool) -> ConfigError:
    return ConfigError(
        f"init.run: its {name} reads {'standardised' if wanted else 'raw'} observations; "
        f"set agent.normalize_observations={str(wanted).lower()}"
    )
