"""A TensorFlow agent's policies as calls on a batch of environments."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.numpy_call import NumpyCall, UnsupportedError
from rlhydra.building.agent import acting_variables, greedy_policies
from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import as_time_step
from rlhydra.errors import DivergedError
from rlhydra.seeding import draw_key
from rlhydra.system.arrays import all_finite
from rlhydra.workers.actor import Actor
from rlhydra.workers.play import Decision, State


class AgentActor(Actor):
    """On-policy actions stay as sampled, with their log-probability; the others are clipped."""

    def __init__(self, agent: Agent, spaces: Spaces, on_policy: bool, numpy: bool = False) -> None:
        self._numpy = numpy
        self._agent = agent
        self._spaces = spaces
        self._on_policy = on_policy
        variables = acting_variables(agent)

        def assign(*values: tf.Tensor) -> list[tf.Tensor]:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value, read_value=False)
            return []

        self._load = DirectCall(assign, [tf.TensorSpec(v.shape, v.dtype) for v in variables])
        self._calls: dict[tuple[int, str | None], DirectCall | NumpyCall] = {}

    def load(self, weights: Sequence[np.ndarray]) -> None:
        self._load(weights)
        for call in self._calls.values():
            if isinstance(call, NumpyCall):
                call.weights_changed()

    def blank_state(self, batch_size: int, greedy: str | None) -> list[np.ndarray]:
        specs = tf.nest.flatten(self._policy(greedy).policy_state_spec)
        return [np.zeros((batch_size, *spec.shape), spec.dtype.as_numpy_dtype) for spec in specs]

    def act(self, envs: EnvBatch, state: State, how: np.random.Generator | str) -> Decision:
        greedy = how if isinstance(how, str) else None
        call = self.call_for(len(envs), greedy)
        inputs: list[Any] = [envs.steps == 0, *envs.observation, *state]
        if not isinstance(how, str):
            inputs.append(how if isinstance(call, NumpyCall) else draw_key(how))
        action, *after = call(inputs)
        if action.dtype.kind == "f" and not all_finite(action):
            raise DivergedError("the policy's action is NaN or infinite")
        space = self._spaces.action
        if self._on_policy and not greedy:
            return Decision(action, space.to_env(action), after[:-1], {"log_prob": after[-1]})
        return Decision(action := space.clip(action), space.to_env(action), after, {})

    def get_ready(self, rows: int) -> None:
        self.call_for(rows, greedy=None)

    def call_for(self, rows: int, greedy: str | None) -> DirectCall | NumpyCall:
        """With `numpy`, it collects there if it can. Evaluation stays in TensorFlow."""
        if (key := (rows, greedy)) not in self._calls:
            function, specs = self._acting(rows, greedy)
            if self._numpy and not greedy:
                with contextlib.suppress(UnsupportedError):
                    self._calls[key] = NumpyCall(function, specs)
            if key not in self._calls:
                self._calls[key] = DirectCall(function, specs)
        return self._calls[key]

    def _policy(self, greedy: str | None) -> Any:
        return greedy_policies(self._agent)[greedy] if greedy else self._agent.collect_policy

    def _acting(self, batch_size: int, greedy: str | None) -> tuple[Callable[..., Any], list[Any]]:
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
            return [action, *after]

        specs = [tf.TensorSpec([batch_size], tf.bool)]
        specs += [tf.TensorSpec([batch_size, *x.shape], x.dtype) for x in (*leaves, *states)]
        specs += [] if greedy else [tf.TensorSpec([2], tf.int32)]
        return act, specs
