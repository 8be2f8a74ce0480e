"""Every agent's policy, with made-up weights, for the tests of each format of export."""

import functools

import numpy as np
import tensorflow as tf
from support import AGENTS, RECURRENT, configure, fitted

from rlhydra.building.agent import build_agent
from rlhydra.envs.probe import probe
from rlhydra.envs.specs import as_time_step

OBSERVATIONS = np.random.default_rng(0).normal(0, 2, (12, 2)).astype(np.float32)


def live_actions(policy, spaces, observations=OBSERVATIONS):
    """In Drift's units. They are scaled here, so that no saved policy is involved."""
    state, actions = policy.get_initial_state(1), []
    for observation in observations:
        shown = as_time_step(tf.constant([observation], tf.float32), tf.constant([False]))
        chosen, state, _ = policy.distribution(shown, state)
        actions.append(chosen.mode().numpy()[0])
    assert len(np.unique(actions, axis=0)) > 1
    if spaces.action.kind == "discrete":
        return np.array(actions) - 1
    return np.clip(actions, -1, 1) * [0.2, 5] + [0, 5]


@functools.cache
def made_up(*settings):
    """A policy, its spaces, and what it does on OBSERVATIONS. Its statistics have moved too."""
    spaces, rng = probe(config := configure(*settings)), np.random.default_rng(0)
    policy = build_agent(config, spaces).policy
    for variable in policy.variables():
        if variable.dtype.is_floating:
            low = -0.3 if variable.trainable else 0  # a variance must stay positive
            variable.assign_add(rng.uniform(low, 0.3, variable.shape))
    return policy, spaces, live_actions(policy, spaces)


@functools.cache
def distinct_policies():
    """By the agent's name. Of those whose graphs have the same operations, one stands for all."""
    found = {}
    for name in AGENTS:
        found.setdefault(_operations(made_up(*fitted(name))[0]), name)
    return {name: made_up(*fitted(name)) for name in found.values()}


def recurrent_policy():
    return made_up(*fitted("sac"), *RECURRENT)


def _operations(policy):
    def act():
        shown = as_time_step(tf.constant(OBSERVATIONS[:1]), tf.constant([False]))
        return policy.distribution(shown, policy.get_initial_state(1)).action.mode()

    graph = tf.function(act, autograph=False).get_concrete_function().graph
    return frozenset(operation.type for operation in graph.get_operations())
