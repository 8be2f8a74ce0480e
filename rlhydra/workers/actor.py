"""An agent's policies as graph calls on a batch of environments."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent

from rlhydra.agents.building import acting_variables, greedy_policies
from rlhydra.backend.direct_call import DirectCall
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import DivergedError


class Observer(Protocol):
    @property
    def observation(self) -> list[np.ndarray]: ...

    @property
    def steps(self) -> int:
        """Of its episode so far."""


class Decision(NamedTuple):
    action: np.ndarray
    log_prob: np.ndarray | None
    state: list[np.ndarray]  # of the policy, afterwards


class Actor:
    """On-policy actions stay as sampled, with their log-probability; the others are clipped."""

    def __init__(self, agent: TFAgent, spaces: Spaces, on_policy: bool) -> None:
        self._agent = agent
        self._spaces = spaces
        self._on_policy = on_policy
        variables = acting_variables(agent)

        def assign(*values: tf.Tensor) -> list[tf.Tensor]:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value, read_value=False)
            return []

        self._load = DirectCall(assign, [tf.TensorSpec(v.shape, v.dtype) for v in variables])
        self._graph = functools.cache(self._trace)

    def load(self, weights: Sequence[np.ndarray]) -> None:
        self._load(weights)

    def blank_state(self, batch_size: int, greedy: str | None) -> list[np.ndarray]:
        specs = tf.nest.flatten(self._policy(greedy).policy_state_spec)
        return [np.zeros((batch_size, *spec.shape), spec.dtype.as_numpy_dtype) for spec in specs]

    def act(
        self, players: Sequence[Observer], state: list[np.ndarray], how: np.ndarray | str
    ) -> Decision:
        """`how` is a seed to sample the collecting policy with, or a greedy policy's name."""
        greedy = how if isinstance(how, str) else None
        leaves = [np.array(leaf) for leaf in zip(*(p.observation for p in players), strict=True)]
        first = np.array([player.steps == 0 for player in players])
        inputs = [first, *leaves, *state, *([] if greedy else [how])]
        action, *after = self._graph(len(players), greedy)(inputs)
        if not np.isfinite(action).all():
            raise DivergedError("the policy's action is NaN or infinite")
        return Decision(action, after.pop() if self._on_policy and not greedy else None, after)

    def _policy(self, greedy: str | None) -> Any:
        return greedy_policies(self._agent)[greedy] if greedy else self._agent.collect_policy

    def _trace(self, batch_size: int, greedy: str | None) -> Any:
        policy, leaves = self._policy(greedy), self._spaces.leaves
        states = tf.nest.flatten(policy.policy_state_spec)

        def act(first: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            time_step = as_time_step(self._spaces.nest(inputs[: len(leaves)]), first)
            state = inputs[len(leaves) : len(leaves) + len(states)]
            step = policy.distribution(
                time_step, tf.nest.pack_sequence_as(policy.policy_state_spec, state)
            )
            action = step.action.mode() if greedy else step.action.sample(seed=inputs[-1])
            after = tf.nest.flatten(step.state)
            if self._on_policy and not greedy:
                return [action, *after, step.action.log_prob(action)]
            return [tf.clip_by_value(action, -1, 1) if action.dtype.is_floating else action, *after]

        specs = [tf.TensorSpec([batch_size], tf.bool)]
        specs += [tf.TensorSpec([batch_size, *x.shape], x.dtype) for x in (*leaves, *states)]
        specs += [] if greedy else [tf.TensorSpec([2], tf.int32)]
        return DirectCall(act, specs)
