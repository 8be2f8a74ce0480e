"""Writes an agent's greedy policy, acting in the environment's own bounds."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep

from rlhydra.envs.spaces import Continuous, Discrete, Spaces
from rlhydra.policies.loading import DESCRIPTION_FILE, FORMAT_VERSION, WEIGHTS_FILE
from rlhydra.runs.arrays import to_bytes
from rlhydra.runs.files import replacing_folder, write_json


class DeployedPolicy(TFPolicy):
    def __init__(self, policy: TFPolicy, action: Continuous | Discrete) -> None:
        if isinstance(action, Discrete):
            spec = BoundedTensorSpec((), tf.int64, action.start, action.start + action.count - 1)
        else:
            low, high = (bound.reshape(action.shape) for bound in action.bounds)
            spec = BoundedTensorSpec(action.shape, action.dtype, low, high)
        # The base class clips to the spec.
        super().__init__(policy.time_step_spec, spec, policy.policy_state_spec)
        self._policy = policy
        self._space = action

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        step = self._policy.distribution(time_step, policy_state)
        greedy, space = step.action.mode(), self._space
        if isinstance(space, Discrete):
            return PolicyStep(tf.cast(greedy, tf.int64) + space.start, step.state)
        low, high = space.bounds
        scaled = (high + low) / 2 + tf.cast(greedy, tf.float64) * ((high - low) / 2)
        return PolicyStep(tf.reshape(tf.cast(scaled, space.dtype), [-1, *space.shape]), step.state)


class PolicyWriter:
    def __init__(self, policy: TFPolicy, spaces: Spaces) -> None:
        self._policy = policy
        self._spaces = spaces
        self._saver: PolicySaver | None = None

    def write(self, path: Path, facts: dict[str, Any], weights: list[np.ndarray]) -> None:
        if self._saver is None:  # tracing takes a while, so not before the first update
            self._saver = PolicySaver(DeployedPolicy(self._policy, self._spaces.action))
        description = {
            "format_version": FORMAT_VERSION,
            "spaces": msgspec.to_builtins(self._spaces),
        }
        with replacing_folder(path) as folder:
            self._saver.save(str(folder))
            (folder / WEIGHTS_FILE).write_bytes(to_bytes(weights))
            write_json(folder / DESCRIPTION_FILE, description | facts)
