"""An agent's policies as graph calls on a batch of observations."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent

from rlhydra.engine.building import acting_variables
from rlhydra.envs.player import Player
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import DivergedError


class Actor:
    def __init__(self, agent: TFAgent, spaces: Spaces) -> None:
        self._agent = agent
        self._spaces = spaces
        self._variables = acting_variables(agent)
        self._graph = functools.cache(self._trace)

    def load(self, weights: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._variables, weights, strict=True):
            variable.assign(value, read_value=False)

    def act(self, players: Sequence[Player], key: np.ndarray | None = None) -> np.ndarray:
        """Samples the collecting policy with the seed `key`; without one, acts greedily."""
        leaves = [np.array(leaf) for leaf in zip(*(p.observation for p in players), strict=True)]
        first = np.array([player.steps == 0 for player in players])
        inputs = [first, *leaves] if key is None else [first, *leaves, key]
        graph = self._graph(len(players), key is None)
        # The public call matches its arguments anew each time, which doubles the cost.
        actions = graph._call_flat([tf.constant(x) for x in inputs], graph.captured_inputs).numpy()
        if not np.isfinite(actions).all():
            raise DivergedError("the policy's action is NaN or infinite")
        return actions

    def _trace(self, batch_size: int, greedy: bool) -> Any:
        leaves = self._spaces.leaves

        def act(first: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
            time_step = as_time_step(self._spaces.nest(inputs[: len(leaves)]), first)
            if greedy:
                return self._agent.policy.distribution(time_step).action.mode()
            return self._agent.collect_policy.distribution(time_step).action.sample(seed=inputs[-1])

        specs = [tf.TensorSpec([batch_size], tf.bool)]
        specs += [tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype) for leaf in leaves]
        specs += [] if greedy else [tf.TensorSpec([2], tf.int32)]
        return tf.function(act, autograph=False).get_concrete_function(*specs)
