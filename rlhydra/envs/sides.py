"""What the actor and the critics see of an observation."""

from msgspec.structs import replace

from rlhydra.config.schema import Config
from rlhydra.envs.spaces import STATE, Spaces
from rlhydra.errors import ConfigError


def seen_spaces(config: Config, spaces: Spaces) -> dict[str, Spaces]:
    """For each side. Raises if one names a key that the observation lacks."""
    network = config.network
    seen = {side: spaces.seen_by(side, network.side(side).observes) for side in ("actor", "critic")}
    if spaces.agents and seen[side := _acting_side(config)].leaves[-1].path[0] == STATE:
        raise ConfigError(
            f"network.{side}.observes: agent={config.agent.name} acts by its {side}, and an agent "
            "must act on its own observation, without the state"
        )
    if network.augment and not any(leaf.is_image for leaf in spaces.leaves):
        raise ConfigError("network.augment: the observation has no image")
    return seen


def policy_spaces(config: Config, spaces: Spaces) -> Spaces:
    """Those of a saved policy: the actor's, or the critic's for an agent such as DQN."""
    return replace(seen_spaces(config, spaces)[_acting_side(config)], extras={})


def _acting_side(config: Config) -> str:
    return "actor" if "actor" in config.agent.traits.networks else "critic"
