"""Spaces as the specs that TF-Agents builds on."""

from typing import Any

import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from rlhydra.envs.spaces import Leaf, Spaces


def time_step_spec(spaces: Spaces) -> time_step.TimeStep:
    return time_step.time_step_spec(spaces.nest([_leaf_spec(leaf) for leaf in spaces.leaves]))


def action_spec(spaces: Spaces) -> BoundedTensorSpec:
    return BoundedTensorSpec(*spaces.action.spec)


def as_time_step(observation: Any, first: tf.Tensor) -> time_step.TimeStep:
    """What a policy is shown: observations, and which of them open an episode."""
    kind = tf.where(first, time_step.StepType.FIRST, time_step.StepType.MID)
    zeros = tf.zeros_like(first, tf.float32)
    return time_step.TimeStep(kind, zeros, zeros + 1, observation)


def _leaf_spec(leaf: Leaf) -> tf.TensorSpec:
    if leaf.choices is None:
        return tf.TensorSpec(leaf.shape, leaf.dtype)
    return BoundedTensorSpec(leaf.shape, leaf.dtype, *leaf.choices)
