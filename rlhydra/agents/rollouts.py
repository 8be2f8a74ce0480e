"""What agents share that work out their returns once for each rollout, before their updates."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.agents.updating import Batch
from rlhydra.errors import ConfigError


class RolloutAgent(Agent):
    """A rollout goes through `rewards`, is scaled if the config says so, and gets `estimates`."""

    def rewards(self, batch: Batch) -> tf.Tensor:
        """For a whole rollout, [steps], before they are scaled. The place for a bonus."""
        return batch.reward

    def estimates(self, rollout: Transition) -> dict[str, tf.Tensor]:
        """The extras that the updates need, each [steps]. `return` is one of them."""
        raise NotImplementedError

    def td_target(self, batch: Batch) -> tf.Tensor:
        """What the critic should have said of each step, [N]."""
        if batch.has_other_returns:
            raise ConfigError(
                f"{type(self).__name__}.update has set the batch's reward or discount, but the "
                "returns are fixed before the updates; override rewards(batch)"
            )
        return batch.extras["return"]

    def _preprocess_sequence(self, rollout: Transition) -> Transition:
        return _with_extras(rollout, self.estimates(rollout))


def own_rewards(agent: Agent) -> Callable[[Transition], tf.Tensor] | None:
    """None unless the agent overrides `rewards`, which spares a pass over each rollout."""
    if not isinstance(agent, RolloutAgent) or type(agent).rewards is RolloutAgent.rewards:
        return None
    return lambda rollout: agent.rewards(Batch(rollout))


def preprocessed(agent: Agent, rollout: Transition) -> Transition:
    """A dict that `preprocess_sequence` returns joins the extras, also the agent's own."""
    result = agent.preprocess_sequence(rollout)
    if isinstance(result, Transition):
        return result
    if not isinstance(result, Mapping):
        raise ConfigError(
            f"{type(agent).__name__}.preprocess_sequence must return a dict of extras, "
            f"not {result!r:.60}"
        )
    own = agent.estimates(rollout) if isinstance(agent, RolloutAgent) else {}
    return _with_extras(rollout, {**own, **result})


def _with_extras(rollout: Transition, more: Mapping[str, Any]) -> Transition:
    chosen = rollout.action_step
    return rollout._replace(action_step=chosen._replace(info={**dict(chosen.info), **more}))
