"""Refuses a key under `network` that would have no effect."""

from collections.abc import Collection
from typing import Any

from rlhydra.config.schema import Config, Network
from rlhydra.config.signatures import signature
from rlhydra.errors import ConfigError

SIDES = ("actor", "critic")
# What a user's torso is given, if it has an argument of that name.
TORSO_OPTIONS = ("hidden", "outputs", "activation", "output_gain", "renorm_warmup", "layer_norm")


def takes_networks(target: str) -> bool:
    found = signature(target, "agent")
    if not found.parameters:  # its source cannot be read
        return not found.complete
    return "networks" in found.parameters and not found.parameters["networks"].keyword_only


def check_network(config: Config) -> None:
    network, agent = config.network, config.agent
    if (keys := _keys(network)) and not takes_networks(agent.target):
        raise ConfigError(f"{keys[0]}: {agent.target} takes no `networks`, so it builds its own")
    check_sides(config, agent.traits.networks)
    if network.share_encoder and (own := [s for s in SIDES if getattr(network, s).encoder]):
        raise ConfigError(f"network.{own[0]}.encoder: a shared encoder is network.encoder")
    if network.share_encoder and {*(network.actor.observes or ())} != {
        *(network.critic.observes or ())
    }:
        raise ConfigError(
            "network.share_encoder: the actor and the critics must observe the same keys"
        )
    for prefix, level in (
        ("network", network),
        *((f"network.{s}", getattr(network, s)) for s in SIDES),
    ):
        if level.torso and level.kind == "residual":
            raise ConfigError(f"{prefix}.torso: takes the place of the residual one; choose either")
    if network.image_layout and all(network.side(s).encoder for s in agent.traits.networks):
        raise ConfigError("network.image_layout: only the built-in encoder reads it")
    _check_torsos_listen(config)


def check_sides(config: Config, sides: Collection[str]) -> None:
    """`sides` are those that the agent builds from the config."""
    for key in _keys(config.network):
        needed = [side for side in SIDES if key.startswith((f"network.{side}.", "network.share"))]
        if missing := [side for side in needed if side not in sides] if sides else ["network"]:
            raise ConfigError(f"{key}: agent={config.agent.name} builds no {missing[0]} from it")


def _check_torsos_listen(config: Config) -> None:
    network, sides = config.network, config.agent.traits.networks
    for key in _keys(network):
        *_, scope, option = key.split(".")
        torsos = [network.side(side).torso for side in ([scope] if scope in SIDES else sides)]
        if option in TORSO_OPTIONS and all(_ignores(torso, option) for torso in torsos):
            raise ConfigError(f"{key}: {torsos[0]['_target_']} takes no `{option}` from it")


def unused_widths(config: Config) -> dict[str, str]:
    """The keys whose widths a user's torso ignores, each with a message.

    They have a value whether or not anyone chose it, so only one that was typed is refused.
    """
    arguments, unused = config.agent.arguments, {}
    sides = {"hidden": config.agent.traits.networks}
    if "critic_hidden" in arguments:
        sides = {"hidden": ["actor"], "critic_hidden": ["critic"]}
    for name, own in (sides | {"behaviour_hidden": ["actor"], "vae_hidden": ["actor"]}).items():
        torsos = [config.network.side(side).torso for side in own]
        if arguments.get(name) and torsos and all(_ignores(torso, "hidden") for torso in torsos):
            unused[f"agent.{name}"] = (
                f"agent.{name} has no effect, because {torsos[0]['_target_']} takes no `hidden`. "
                f"Give it that argument, or set agent.{name}=[]."
            )
    return unused


def _ignores(torso: dict[str, Any], option: str) -> bool:
    return bool(torso) and (
        option in torso or option not in signature(torso["_target_"], "network.torso").parameters
    )


def _keys(network: Network) -> list[str]:
    """Those that are set to anything but their default."""
    keys = [f"network.{name}" for name, value in network.choices().items() if value != "mlp"]
    keys += [
        f"network.{side}.{name}" for side in SIDES for name in getattr(network, side).choices()
    ]
    keys += [f"network.{side}.observes" for side in SIDES if getattr(network, side).observes]
    return keys + [f"network.{n}" for n in ("share_encoder", "image_layout") if getattr(network, n)]
