"""Spaces as the specs that TF-Agents builds on."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step

from rlhydra.envs.spaces import Leaf, Spaces

# Names of the specs of a mask's leaves, which are how a network finds them.
MASK_NAME, MASK_APART_NAME = "action_mask", "action_mask_apart"


def time_step_spec(spaces: Spaces, plain_bytes: bool = False) -> time_step.TimeStep:
    specs = [_leaf_spec(leaf, plain_bytes) for leaf in spaces.leaves]
    for at, leaf in enumerate(spaces.leaves):
        if spaces.is_mask(leaf):
            name = MASK_APART_NAME if spaces.mask_is_apart else f"{MASK_NAME}_{at}"
            specs[at] = tf.TensorSpec(leaf.shape, leaf.dtype, name)
    return time_step.time_step_spec(spaces.nest(specs))


def action_spec(spaces: Spaces) -> BoundedTensorSpec:
    return BoundedTensorSpec(*spaces.action.spec)


def as_time_step(observation: Any, first: tf.Tensor) -> time_step.TimeStep:
    """What a policy is shown: observations, and which of them open an episode."""
    kind = tf.where(first, time_step.StepType.FIRST, time_step.StepType.MID)
    zeros = tf.zeros_like(first, tf.float32)
    return time_step.TimeStep(kind, zeros, zeros + 1, observation)


def first_actions(policy: Any, observations: Any) -> Any:
    """The policy's distribution for observations, [N, ...], that each open an episode."""
    rows = len(tf.nest.flatten(observations)[0])
    step = as_time_step(observations, tf.ones(rows, tf.bool))
    return policy.distribution(step, policy.get_initial_state(rows)).action


def _leaf_spec(leaf: Leaf, plain_bytes: bool) -> tf.TensorSpec:
    if leaf.choices:
        first, last = (np.reshape(bound, leaf.shape) for bound in leaf.choices)
        return BoundedTensorSpec(leaf.shape, leaf.dtype, first, last)
    if leaf.dtype == "uint8" and not plain_bytes:
        return BoundedTensorSpec(leaf.shape, leaf.dtype, *(leaf.bounds or (0, 255)))
    return tf.TensorSpec(leaf.shape, leaf.dtype)
