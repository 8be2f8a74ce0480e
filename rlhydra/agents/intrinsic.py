"""Rewards that are learned beside an agent, for exploration."""

import dataclasses
from typing import Any

import tensorflow as tf

from rlhydra.agents.updating import Batch, Step
from rlhydra.backend.optimizers import adam
from rlhydra.config.types import Layers, NonNegative, Positive, PositiveInt
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Head


class Intrinsic(tf.Module):
    """A subclass makes its networks from `plan`, and writes `rewards` and perhaps `update`.

    Networks of `plan` see observations that are standardised by statistics of their own. The bonus
    is `weight` times the rewards; with `normalize`, over the deviation of their discounted sum.
    Variables, networks and optimisers that are attributes are checkpointed, and never exported.
    """

    def __init__(
        self, plan: Architecture, *, weight: NonNegative = 1.0, normalize: bool = True
    ) -> None:
        super().__init__()
        self.weight, self.normalize = weight, normalize

    def rewards(self, batch: Batch) -> tf.Tensor:
        """[N]. The batch is of single steps, also beside a recurrent agent."""
        raise NotImplementedError(f"{type(self).__name__} must write rewards(self, batch)")

    def update(self, batch: Batch, step: Step) -> tf.Tensor | None:
        """After each of the agent's updates, on the same steps. Returns a loss to log, if any."""
        return None


class Rnd(Intrinsic):
    """Random network distillation (Burda et al. 2019).

    reward = |predictor(s') - target(s')|^2 / 2, where the target is random and never learns
    """

    def __init__(
        self,
        plan: Architecture,
        *,
        hidden: Layers,
        features: PositiveInt,
        learning_rate: Positive,
        **keys: Any,
    ) -> None:
        super().__init__(plan, **keys)
        plan = dataclasses.replace(plan, hidden=hidden, orthogonal=True)
        self.target = Head(plan, features)
        self.target.trainable = False
        deeper = dataclasses.replace(plan, hidden=[*hidden, features, features])
        self.predictor, self.optimizer = Head(deeper, features), adam(learning_rate)

    def rewards(self, batch: Batch) -> tf.Tensor:
        seen = batch.next_observation
        return 0.5 * tf.reduce_sum(tf.square(self.predictor.at(seen) - self.target.at(seen)), -1)

    def update(self, batch: Batch, step: Step) -> tf.Tensor:
        return step.descend(self.optimizer, [self.predictor], lambda: self.rewards(batch))
