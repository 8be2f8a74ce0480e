"""`agent.normalize_observations` and `agent.normalize_rewards`, for agents without their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Transition

from rlhydra.agents.base import Agent
from rlhydra.agents.building import settled
from rlhydra.buffers.base import Buffer
from rlhydra.buffers.rollout import returns_so_far
from rlhydra.config.schema import Config
from rlhydra.envs.episodes import Segment
from rlhydra.networks.encoders import numbers
from rlhydra.networks.normalization import Moments


class RunningStatistics:
    """Statistics of everything collected, or of a dataset. Replay keeps the raw values.

    Observations are standardised inside the networks, so workers and exports do it too. Rewards
    are divided by the deviation of the discounted return as they enter an update.
    """

    def __init__(self, config: Config, agent: Agent) -> None:
        self._spec = agent.time_step_spec.observation
        self._gamma = config.agent.arguments.get("gamma")
        self._layer = layer = agent.run_networks.normalizer
        self.saved: dict[str, Any] = {}  # what a checkpoint holds
        if layer and layer.built:  # or there are no numbers
            self.saved["observations"] = Moments(layer.variables[0].shape)
        if settled(config).agent.normalize_rewards:
            self.saved["returns"] = Moments(())
            self.saved["so_far"] = tf.Variable(
                np.zeros(config.train.num_envs), trainable=False, shape=tf.TensorShape([None])
            )
            if agent.return_bound:
                self.saved["largest_return"] = tf.Variable(0.0, trainable=False)
        self._bound = agent.return_bound

    def begin(self, buffer: Buffer) -> None:
        """Takes in what a buffer knows before the run."""
        if "observations" in self.saved:
            for observation in buffer.observations():
                self.saved["observations"].update(numbers(self._spec, observation))
                self.adopt()
        if "returns" in self.saved:
            for reward, first in buffer.rewards():
                self._note(returns_so_far(reward, first, self._gamma))

    def observe(self, segments: Sequence[Segment]) -> None:
        if "observations" in self.saved:
            columns = zip(*(segment.observation for segment in segments), strict=True)
            leaves = [np.concatenate(column) for column in columns]
            self.saved["observations"].update(numbers(self._spec, leaves))
        if "returns" in self.saved:
            # A run may be resumed with more environments than it had.
            so_far = [*self.saved["so_far"].numpy(), *[0.0] * len(segments)]
            returns = [
                returns_so_far(segment.reward, segment.first, self._gamma, before)
                for segment, before in zip(segments, so_far, strict=False)
            ]
            self.saved["so_far"].assign([some[-1] for some in returns])
            self._note(np.concatenate(returns))

    def adopt(self) -> None:
        """After an iteration's updates, so that a rollout is learned from as it was collected."""
        if self._layer and "observations" in self.saved and self.saved["observations"].count > 0:
            self._layer.adopt(self.saved["observations"])

    def scaling(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, whose first argument is a `Transition`, with its rewards scaled."""
        if "returns" not in self.saved:
            return function

        def scaled(experience: Transition, *more: Any) -> Any:
            then = experience.next_time_step
            least = self.saved["largest_return"] / self._bound if self._bound else None
            then = then._replace(reward=self.saved["returns"].scale(then.reward, least))
            return function(experience._replace(next_time_step=then), *more)

        return scaled

    def _note(self, returns: np.ndarray) -> None:
        self.saved["returns"].update(returns)
        if (largest := self.saved.get("largest_return")) is not None:
            largest.assign(max(float(largest), float(np.abs(returns).max())))
