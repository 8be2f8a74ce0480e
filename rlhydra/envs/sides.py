"""What the actor and the critics see of an observation."""

from msgspec.structs import replace

from rlhydra.config.schema import Config
from rlhydra.envs.spaces import Spaces


def seen_spaces(config: Config, spaces: Spaces) -> dict[str, Spaces]:
    """For each side. Raises if one names a key that the observation lacks."""
    network = config.network
    return {side: spaces.seen_by(side, network.side(side).observes) for side in ("actor", "critic")}


def policy_spaces(config: Config, spaces: Spaces) -> Spaces:
    """Those of a saved policy: the actor's, or the critic's for an agent such as DQN."""
    side = "actor" if "actor" in config.agent.traits.networks else "critic"
    return replace(seen_spaces(config, spaces)[side], extras={})
