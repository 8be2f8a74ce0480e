"""What a network is to be built from: the agent's own choices, and the `network` config."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.config.schema import Network
from rlhydra.envs.actions import from_spec
from rlhydra.envs.portable.nests import Place, part_of
from rlhydra.errors import ConfigError
from rlhydra.networks.encoders import Encoder, count_numbers, is_numbers
from rlhydra.networks.layers import Mlp, Residual
from rlhydra.networks.normalization import Normalizer, Standardizer
from rlhydra.networks.users_layers import UsersEncoder, UsersTorso


@dataclass(frozen=True)
class Architecture:
    """A network is an encoder, perhaps a memory, and a torso that ends in its outputs."""

    observation_spec: Any
    action_spec: Any
    rng: np.random.Generator  # every network that is built draws its own weights from it
    hidden: Sequence[int]
    activation: str = "relu"
    memory: int | None = None  # LSTM units
    orthogonal: bool = False
    renorm_warmup: int | None = None
    # `Networks` sets these.
    side: str | None = None  # "actor" or "critic"
    normalizer: Normalizer | None = None
    observes: tuple[Place, ...] | None = None  # the leaves that the network sees; None is all
    residual: bool = False
    image_layout: str | None = None
    layer_norm: bool | None = None  # None is the torso's own
    encoder: Mapping[str, Any] = field(default_factory=dict)  # the user's _target_ and its keys
    torso: Mapping[str, Any] = field(default_factory=dict)  # likewise
    shared_encoders: dict[bool, Any] | None = None  # for the networks that learn, and for targets
    trains_encoder: bool = True
    target: bool = False
    # An agent's own again.
    norm_place: str | None = None  # of the plain torso's norms: "before" or "after" the activation
    norm_in_encoder: bool = False  # `layer_norm` holds for the convolutions too
    dense_layer: Any = None  # makes the torso's layers in the place of Keras' Dense

    @property
    def action_size(self) -> int:
        return from_spec(self.action_spec).size

    def for_targets(self) -> "Architecture":
        """Target networks share an encoder with each other only."""
        return replace(self, target=True)

    def make_encoder(self) -> tf.keras.layers.Layer:
        """From a batch of what the network sees to [N, features]."""
        made = {} if self.shared_encoders is None else self.shared_encoders
        if self.target not in made:
            arguments = (
                part_of(self.observation_spec, self.observes),
                self.rng,
                self._standardizer(),
            )
            made[self.target] = (
                UsersEncoder(*arguments, self.encoder)
                if self.encoder
                else Encoder(
                    *arguments, self.image_layout, self.norm_in_encoder and bool(self.layer_norm)
                )
            )
        return made[self.target]

    def _standardizer(self) -> Standardizer | None:
        """The normaliser is one for all networks, so this one reads only its own columns of it."""
        if self.normalizer is None:
            return None
        spec, counter = self.observation_spec, itertools.count()
        if count_numbers(spec) != self.normalizer.size:
            raise ConfigError(
                "agent.normalize_observations: a network's plan has another observation"
            )

        def columns(leaf: tf.TensorSpec) -> np.ndarray:
            return np.fromiter(counter, int, leaf.shape.num_elements() * is_numbers(leaf))

        seen = tf.nest.flatten(part_of(tf.nest.map_structure(columns, spec), self.observes))
        own = np.concatenate(seen)
        return Standardizer(self.normalizer, own) if len(own) else None

    def make_torso(self, outputs: int, output_gain: float) -> tf.keras.layers.Layer:
        """From [N, features] to [N, outputs]."""
        options: dict[str, Any] = {
            "hidden": self.hidden,
            "outputs": outputs,
            "activation": self.activation,
            "output_gain": output_gain if self.orthogonal else None,
            "renorm_warmup": self.renorm_warmup,
        }
        options |= {} if self.layer_norm is None else {"layer_norm": self.layer_norm}
        if self.dense_layer and self.torso:
            raise ConfigError(
                "network.torso: has no place for the agent's own layers (agent.noisy)"
            )
        options |= {"dense_layer": self.dense_layer} if self.dense_layer else {}
        if self.torso:
            return UsersTorso(self.rng, self.torso, options)
        if self.residual:
            return Residual(self.rng, **options)
        return Mlp(self.rng, norm_place=self.norm_place, **options)


class Networks:
    """The `network` config, as an agent's constructor is handed it.

    Build each actor from `networks.actor(plan)`, and each critic from `networks.critic(plan)`.
    With `own_encoder`, a network takes no part in `network.share_encoder`.
    """

    def __init__(
        self,
        settings: Network | None = None,
        normalizer: Normalizer | None = None,
        seen: Mapping[str, tuple[Place, ...]] | None = None,
    ) -> None:
        self._seen = seen or {}  # for each side that does not see all
        self.normalizer = normalizer  # one for all networks
        self.settings = settings or Network()
        self.sides: set[str] = set()  # those that were asked for
        self._shared: dict[bool, Any] | None = {} if self.settings.share_encoder else None

    def actor(
        self, plan: Architecture, trains_encoder: bool = False, own_encoder: bool = False
    ) -> Architecture:
        return self._applied("actor", plan, trains_encoder, own_encoder)

    def critic(
        self, plan: Architecture, trains_encoder: bool = True, own_encoder: bool = False
    ) -> Architecture:
        return self._applied("critic", plan, trains_encoder, own_encoder)

    @property
    def critic_sees_more(self) -> bool:
        """Whether it sees anything that the actor does not. Then a policy cannot act by it."""
        actor, critic = (self._seen.get(side) for side in ("actor", "critic"))
        return actor is not None and (critic is None or not set(critic) <= set(actor))

    def _applied(self, name: str, plan: Architecture, trains: bool, own: bool) -> Architecture:
        self.sides.add(name)
        side, shared = self.settings.side(name), None if own else self._shared
        return replace(
            plan,
            side=name,
            activation=side.activation or plan.activation,
            normalizer=self.normalizer,
            observes=self._seen.get(name),
            image_layout=self.settings.image_layout,
            residual=side.kind == "residual",
            layer_norm=plan.layer_norm if side.layer_norm is None else side.layer_norm,
            encoder=side.encoder,
            torso=side.torso,
            shared_encoders=shared,
            trains_encoder=trains or shared is None,
        )


PLAIN = Networks()  # every network as its agent has it
