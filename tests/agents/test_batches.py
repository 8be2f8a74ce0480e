"""A change to a batch is seen by all who read it."""

import numpy as np
import pytest
import tensorflow as tf
from known_values import batch_for
from own_code import blinded
from shortcuts import agent_for
from support import AGENTS, fitted, make_batch

from rlhydra.agents.updating import Batch
from rlhydra.building.agent import weights_sha256


@pytest.mark.parametrize("name", AGENTS)
def test_nothing_learns_from_observations_that_an_update_has_set_to_zero(name):
    def weights_after(shift):
        agent = agent_for(*fitted(name))
        now, chosen, then = batch = batch_for(name, agent)
        now, then = (step._replace(observation=step.observation + shift) for step in (now, then))
        first, agent.__class__ = weights_sha256(agent), blinded(type(agent))
        for _ in range(3):  # a delayed actor has its turn
            agent.train(batch._make([now, chosen, then]))
        assert weights_sha256(agent) != first
        return weights_sha256(agent)

    assert weights_after(0) == weights_after(1)


def sequences():
    """Four of four steps."""
    now, chosen, then = tf.nest.map_structure(
        lambda x: tf.reshape(x, [4, 4, *x.shape[1:]]), make_batch(0)
    )
    chosen = chosen._replace(state=(tf.ones((4, 6)),), info={"cost": then.reward})
    return make_batch(0)._make([now, chosen, then])


@pytest.mark.parametrize("make", [lambda: make_batch(0), sequences], ids=["steps", "sequences"])
def test_experience_follows_every_change(make):
    batch, (now, chosen, then) = Batch(make()), make()
    for name in ("observation", "next_observation", "action", "reward", "discount"):
        setattr(batch, name, tf.nest.map_structure(lambda x: 2 * x, getattr(batch, name)))
    batch.extras["mine"] = batch.reward
    found = batch.experience
    for new, old in (
        (found.time_step.observation, now.observation),
        (found.next_time_step.observation, then.observation),
        (found.action_step.action, chosen.action),
        (found.next_time_step.discount, then.discount),
        (found.action_step.info["mine"], then.reward),
    ):
        np.testing.assert_array_equal(new, 2 * old)


def test_the_next_observations_of_a_sequence_begin_from_its_changed_first_one():
    batch = Batch(sequences())
    batch.observation = tf.nest.map_structure(tf.zeros_like, batch.observation)
    assert not np.any(batch.next_observation.opening) and not np.any(batch.next_observation.states)


@pytest.mark.parametrize("name", ["rewards", "experience"])
def test_setting_what_nothing_would_read_is_an_error(name):
    with pytest.raises(AttributeError, match=name):
        setattr(Batch(make_batch(0)), name, 0)
