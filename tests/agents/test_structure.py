"""What an agent is known to hold, and the networks that a subclass makes in place of its own."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hydra.utils import get_object
from known_values import batch_for
from shortcuts import agent_for, composed
from support import AGENTS, REPOSITORY, fitted

from rlhydra.agents.training import follow
from rlhydra.building.agent import acting_variables
from rlhydra.networks.architecture import Architecture
from rlhydra.networks.heads import Head
from rlhydra.networks.structure import Structure


def test_a_name_makes_no_target_and_equal_weights_do_not_either():
    agent = agent_for()
    agent.slow = agent.actor.make_target()
    agent.target_predictor = agent_for("seed=1").actor
    agent.prior = agent_for().actor  # with the actor's own first weights
    agent.prior.trainable = False
    structure = Structure(agent)
    assert list(structure.parts) == ["actor", "critic", "log_alpha", "target_predictor", "prior"]
    assert list(agent.parts()) == ["actor", "critic", "log_alpha", "target_predictor"]
    agent.actor.variables[1].assign_add(np.ones(16))
    structure.renew_targets()
    np.testing.assert_equal(agent.slow.get_weights(), agent.actor.get_weights())
    assert not agent.prior.variables[1].numpy().any()


def test_what_follow_moves_is_a_target_unless_its_own_target_is_the_source():
    agent = agent_for()
    agent.average = agent_for("seed=1").actor
    follow([agent.average], [agent.actor], 0.5)
    follow([agent.actor], [agent.average], 1)  # as Lookahead does
    assert list(agent.parts()) == ["actor", "critic", "log_alpha"]


def test_a_stock_agents_targets_are_known(monkeypatch):
    monkeypatch.syspath_prepend(examples := REPOSITORY / "docs/examples")
    agent = agent_for(f"hydra.searchpath=[file://{examples}/conf]", "agent=ddpg")
    assert list(agent.parts()) == ["actor_network", "critic_network"]
    assert len(Structure(agent).targets) == 2


def test_a_head_has_its_variables_at_once():
    plan = Architecture(tf.TensorSpec([2]), tf.TensorSpec([1]), np.random.default_rng(0), [4])
    assert [tuple(v.shape) for v in Head(plan, 3).variables] == [(2, 4), (4,), (4, 3), (3,)]


def narrow(method):
    return lambda self, plan: method(self, replace(plan, hidden=[3]))


@pytest.mark.parametrize("name", AGENTS)
def test_the_networks_that_a_subclass_makes_act_learn_and_have_targets(name, monkeypatch):
    kind = get_object(composed(*fitted(name)).agent.target)
    makers = [key for key in ("make_actor", "make_critic", "make_value") if hasattr(kind, key)]
    for key in makers:
        monkeypatch.setattr(kind, key, narrow(getattr(kind, key)), raising=False)
    agent = agent_for(*fitted(name))
    keys = ("actor", "critics", "value", "target_actor", "target_critics")
    networks = tf.nest.flatten([getattr(agent, key, ()) for key in keys])
    assert {network.torso_kernels[0].shape[1] for network in networks} == {3}
    assert id(networks[0].torso_kernels[0]) in map(id, acting_variables(agent))
    before = networks[0].torso_kernels[0].numpy()
    for _ in range(3):
        agent.train(batch_for(name, agent))
    assert (networks[0].torso_kernels[0].numpy() != before).any()
