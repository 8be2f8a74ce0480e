"""network.actor.observes and network.critic.observes."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from agent_runs import NESTED, RUNS, run_of
from shortcuts import Untraced, agent_for, composed
from support import (
    AGENTS,
    BY_VALUES,
    cli,
    fitted,
)

import rlhydra
from rlhydra.engine.inputs import read_inputs
from rlhydra.envs.actions import Discrete
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory

PRIVILEGED = ("env.id=toy_envs:Gusts-v0", "network.actor.observes=[seen]")
RUN = RUNS["sac-recurrent"]


def outputs(agent, seen, state):
    observation = {"seen": tf.constant([[seen]]), "state": tf.constant([[state]])}
    return [np.ravel(n.features_at(observation)).tolist() for n in (agent.actor, *agent.critics)]


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("bc", *BY_VALUES)])
def test_each_side_of_every_agent_sees_its_own_keys(name):
    swapped = ("network.actor.observes=[state,seen]", "network.critic.observes=[state]")
    actor, *critics = outputs(agent_for(*fitted(name), *PRIVILEGED, *swapped), 0.25, 0.5)
    assert actor == [0.25, 0.5] and all(critic == [0.5] for critic in critics)
    if name == "bcq":
        with pytest.raises(ConfigError, match="BCQ acts by the proposal that its critic values"):
            agent_for(*fitted(name), *PRIVILEGED)
        return
    actor, *critics = outputs(agent := agent_for(*fitted(name), *PRIVILEGED), 0.25, 0.5)
    assert actor == [0.25] and all(critic == [0.25, 0.5] for critic in critics)
    assert not agent.test_policies  # BRAC's would act by its critic


@pytest.mark.parametrize("encoder", [(), ("network.encoder._target_=own_code.side_by_side",)])
def test_each_side_is_standardised_by_the_statistics_of_its_own_keys(encoder):
    agent = agent_for(*fitted("ppo"), *PRIVILEGED, "network.actor.observes=[state]", *encoder)
    agent.run_networks.normalizer.adopt(np.array([1, 2]), np.array([3, 4]))
    assert outputs(agent, 0.25, 0.5) == [[-6], [-2.25, -6]]


def test_a_runs_policy_takes_only_the_actors_keys():
    """In test_every_agent.py, such runs are also resumed, killed and given a worker process."""
    run = RunDirectory(shutil.copytree(run_of("sac-recurrent").path, "run"))
    assert cli("evaluate", run.path, "--episodes=1") == 0
    assert cli("export", run.path, "--out=out", "--format=onnx") == 0
    inputs = json.loads(Path("out/policy.json").read_text())["inputs"]
    assert list(inputs.values()) == [["a", "flags"], ["z", 0], ["z", 1]]
    observation = {"a": {"flags": [0, 1]}, "z": (np.ones((2, 1)), 5)}
    actions = [rlhydra.load_policy(path).act(observation) for path in (run.path, "out")]
    np.testing.assert_allclose(*actions, atol=1e-4)


def test_a_warm_start_takes_a_network_only_if_it_sees_the_same_keys():
    init = (f"init.run={run_of('sac-recurrent').path}", "network.critic.observes=[z]")
    assert Untraced(*RUN, *init, "init.parts=[actor]").source.parts == ["actor"]
    with pytest.raises(ConfigError, match=r"its critic observes all, and this run's z\.0, z\.1"):
        Untraced(*RUN, *init)


def test_a_mask_stays_whatever_the_keys():
    leaves = tuple(Leaf((key,), (2,), "float32") for key in "ab")
    seen = Spaces(leaves, Discrete(3, 0)).with_mask("info").seen_by("actor", ["b"])
    assert [leaf.path for leaf in seen.leaves] == [("action_mask",), ("observation", "b")]


def test_a_policy_that_reads_what_only_the_critic_sees_is_refused():
    with pytest.raises(ConfigError, match="the agent's policy also reads state"):
        Untraced(*PRIVILEGED, "agent._target_=own_code.ActsByItsCritic")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["network.actor.observes=[seen]"], "has no seen; it is no Dict"),
        (
            [*NESTED, "network.critic.observes=[z.0]"],
            "its keys are a, a.count, a.flags, a.image, z",
        ),
        ([*NESTED, "network.share_encoder=true"], "must observe the same keys"),
        ([*NESTED, "network.actor.observes=[]"], "network.actor.observes"),
        ([*fitted("dqn"), "network.actor.observes=[a]"], "agent=dqn builds no actor"),
    ],
)
def test_keys_that_cannot_work_are_refused_before_the_run(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_inputs(composed(*settings))
