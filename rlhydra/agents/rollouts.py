"""What agents share that work out their returns once for each rollout, before their updates."""

import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.agents.updating import Batch
from rlhydra.buffers.base import with_extras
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

    def _log_fit(self, value: tf.Tensor, returns: tf.Tensor) -> None:
        """Logs how much of the variance of a rollout's returns its values explain."""
        left, whole = (tf.math.reduce_variance(x) for x in (returns - value, returns))
        self.log("critic/explained_variance", tf.math.divide_no_nan(whole - left, whole))

    def _preprocess_sequence(self, rollout: Transition) -> Transition:
        return with_extras(rollout, self.estimates(rollout))


def sum_backwards(terms: tf.Tensor, carry: tf.Tensor) -> tf.Tensor:
    """Solves x[t] = terms[t] + carry[t] * x[t + 1], doubling the horizon in each pass."""

    def double(reach: tf.Tensor, sums: tf.Tensor, carry: tf.Tensor) -> tuple[tf.Tensor, ...]:
        later_sums, later_carry = (tf.pad(x[reach:], [[0, reach]]) for x in (sums, carry))
        sums, carry = sums + carry * later_sums, carry * later_carry
        return 2 * reach, tf.ensure_shape(sums, terms.shape), tf.ensure_shape(carry, terms.shape)

    return tf.while_loop(lambda reach, *_: reach < tf.size(terms), double, (1, terms, carry))[1]
