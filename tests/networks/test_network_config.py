"""The network group: built-in choices, users' layers and a shared encoder."""

import functools
import re
import typing

import numpy as np
import pytest
import tensorflow as tf
from agent_runs import RUNS, STATEFUL, TORSO, run_of
from known_values import BATCH
from shortcuts import LEAN, agent_for
from support import (
    AGENTS,
    BY_VALUES,
    OFFLINE,
    cli,
    fitted,
    make_batch,
    replayed_return,
    train,
)

from rlhydra.agents.updating import Batch, Step
from rlhydra.config.schema import Activation
from rlhydra.engine.source_run import SourceRun
from rlhydra.errors import ConfigError
from rlhydra.networks.heads import learning

OBSERVATION = make_batch(0).time_step.observation


def kinds(network):
    return {type(layer).__name__ for layer in network.submodules}


def test_layer_norm_comes_before_the_activation():
    critic = agent_for("network.layer_norm=true", "network.activation=elu").critics[0]
    kernel, bias, _, _, last_kernel, last_bias = critic.get_weights()
    x = np.hstack([OBSERVATION, OBSERVATION]) @ kernel + bias
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    expected = np.where(x > 0, x, np.expm1(x)) @ last_kernel + last_bias
    np.testing.assert_allclose(critic.at(OBSERVATION, OBSERVATION), expected[:, 0], atol=1e-5)


def test_a_residual_block_adds_to_its_input():
    settings = [*fitted("dqn"), "network=residual", "agent.hidden=[6,6]"]
    [network] = agent_for(*settings).critics
    kernels = [v.numpy() for v in network.variables if "kernel" in v.name]  # biases start at 0

    def norm(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    x = OBSERVATION.numpy() @ kernels[0]
    for first, second in (kernels[1:3], kernels[3:5]):
        x = x + np.maximum(norm(x) @ first, 0) @ second
    np.testing.assert_allclose(network.at(OBSERVATION), norm(x) @ kernels[5], atol=1e-5)
    assert "LayerNormalization" not in kinds(agent_for(*settings, "network.layer_norm=false"))


def test_each_activation_gives_another_network():
    outputs = {
        agent_for(*fitted("dqn"), f"network.activation={name}")
        .critics[0]
        .at(OBSERVATION)
        .numpy()
        .tobytes()
        for name in typing.get_args(Activation)
    }
    assert len(outputs) == len(typing.get_args(Activation)) - 1  # silu is swish


@functools.cache
def with_one_encoder_and_two_torsos(name):
    torsos = ("network.layer_norm=true", "network.actor.layer_norm=false")
    torsos += ("network.critic.kind=residual",)
    return agent_for(*fitted(name), STATEFUL, "network.share_encoder=true", *torsos)


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("bc", *BY_VALUES)])
def test_actor_and_critic_are_set_apart(name):
    agent = with_one_encoder_and_two_torsos(name)
    assert not {"LayerNormalization", "Residual"} & kinds(agent.actor)
    assert all({"LayerNormalization", "Residual"} <= kinds(critic) for critic in agent.critics)


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("bc", *BY_VALUES)])
def test_a_shared_encoder_is_trained_by_the_critics_alone_except_in_ppo(name):
    agent = with_one_encoder_and_two_torsos(name)
    encoder = agent.actor._encoder
    assert all(critic._encoder is encoder for critic in agent.critics)
    targets = {id(target._encoder) for target in getattr(agent, "target_critics", ())}
    assert (
        len(targets) == (name not in ("ppo", "ppo_lagrangian", "crossq"))
        and id(encoder) not in targets
    )

    def moves_encoder(network):
        def losses():
            return tf.reduce_sum(
                tf.square(network.features_at(OBSERVATION) - 1), -1
            ) + tf.reduce_sum(network.trainable_variables[-1])

        before = encoder._layer.get_weights()
        Step(True, None, 0).descend(tf.keras.optimizers.legacy.SGD(), [network], losses)
        pairs = zip(before, encoder._layer.get_weights(), strict=True)
        return {not np.array_equal(old, new) for old, new in pairs}

    assert moves_encoder(agent.actor) == {name.startswith("ppo")}  # its running statistics too
    assert moves_encoder(agent.critics[0]) == {True}


def test_a_shared_target_encoder_moves_by_tau_once():
    agent = agent_for(
        *fitted("td3"),
        STATEFUL,
        "network.share_encoder=true",
        "agent.tau=0.25",
        "agent.policy_delay=1",
    )
    before = agent.target_actor._encoder.get_weights()
    agent.train(make_batch(0))
    sources, targets = (net._encoder.get_weights() for net in (agent.actor, agent.target_actor))
    for old, source, target in zip(before, sources, targets, strict=True):
        np.testing.assert_allclose(target, 0.75 * old + 0.25 * source, atol=1e-7)


@pytest.mark.parametrize("name", OFFLINE)
def test_validation_changes_no_layer_and_draws_nothing(name):
    agent = agent_for(*fitted(name), STATEFUL, TORSO)

    def everything():
        return [v.numpy() for v in (*agent.variables, *(g.state for g in agent.run_generators))]

    before = everything()
    agent.loss(BATCH)
    np.testing.assert_equal(everything(), before)


@pytest.mark.parametrize("name", ["sac", "ppo-episodic"])
def test_layers_with_state_are_exported_with_the_statistics_that_workers_acted_with(name):
    """These runs are also resumed, in test_every_agent.py."""
    run = run_of(name)
    assert STATEFUL in RUNS[name] and cli("export", run.path, "--out=out") == 0
    assert replayed_return(run, "out") == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_dropout_is_on_only_in_the_network_that_learns():
    agent = agent_for(*fitted("dqn"), TORSO)
    [network], batch, seen = agent.critics, Batch(make_batch(0, discrete=True)), []

    def losses():
        seen.extend(
            net.at(batch.observation).numpy() for net in (network, network, *agent.target_critics)
        )
        return agent.q_values(batch)[0]

    plain = network.at(batch.observation).numpy()
    Step(True, None, 0).descend(agent.critic_optimizer, [network], losses)
    assert [np.array_equal(values, plain) for values in seen] == [False, False, True]
    assert not np.array_equal(seen[0], seen[1])


def test_a_layers_own_penalty_is_minimised_too():
    agent = agent_for(*fitted("dqn"), TORSO, "network.torso.decay=1e6")
    before = (kernel := agent.critics[0]._mlp._layer.weights[0]).numpy()
    assert float(agent.train(make_batch(0, discrete=True)).loss) < 10
    np.testing.assert_allclose(kernel, before - 3e-4 * np.sign(before), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "encoder"),
    [
        ("dqn", "recurrent_encoder network.encoder.cell=LSTM"),
        ("dqn", "recurrent_encoder network.encoder.cell=GRU"),
        ("sac", "ScanningEncoder network.share_encoder=true"),
    ],
)
def test_a_network_with_a_loop_trains(name, encoder):
    settings = (*fitted(name), *f"network.encoder._target_=own_code.{encoder}".split())
    run = train(*settings, *LEAN, "train.env_steps=120")
    agents = agent_for(*settings), SourceRun(str(run.path), "latest").agent
    before, after = (agent.critics[0].sections()["encoder"].get_weights() for agent in agents)
    assert before and all(np.any(old != new) for old, new in zip(before, after, strict=True))
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_an_encoder_gets_nested_observations_also_beside_a_memory():
    settings = ["env.id=toy_envs:Nested-v0", "network.encoder._target_=own_code.ByKey"]
    run = train(*fitted("ppo"), *settings, *LEAN, "agent.recurrent=true", "train.env_steps=200")
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_an_agents_normalisation_comes_before_the_users_encoder():
    agent = agent_for(*fitted("ppo"), "network.encoder._target_=own_code.flat")
    agent.run_networks.normalizer.adopt(np.array([1, 2]), np.array([3, 4]))
    for network in (agent.actor, *agent.critics):
        expected = np.clip((OBSERVATION.numpy() - [1, 2]) * [3, 4], -10, 10)
        np.testing.assert_allclose(network.features_at(OBSERVATION), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("network.activation=gleu", "network.activation='gleu': expected one of elu, gelu,"),
        (
            "agent=dqn network.actor.layer_norm=true",
            "network.actor.layer_norm: agent=dqn builds no actor",
        ),
        (
            "agent=dqn network.share_encoder=true",
            "network.share_encoder: agent=dqn builds no actor",
        ),
        ("network.encoder.width=3", "network.encoder._target_: needs a value"),
        (f"{STATEFUL} network.encoder.widht=3", "did you mean network.encoder.width?"),
        (f"{TORSO} network.layer_norm=true", "network.layer_norm: own_code.torso takes no"),
        (f"{TORSO} network=residual", "network.torso: takes the place of the residual one"),
        (
            "network.share_encoder=true network.actor.encoder._target_=own_code.flat",
            "a shared encoder is network.encoder",
        ),
        (
            "network.torso._target_=own_code.whole_torso network.torso.surplus=1 agent.hidden=[]",
            "gives 5 outputs, not 4",
        ),
        *(
            (
                f"network.encoder._target_=own_code.faulty_encoder network.encoder.fault={fault}",
                text,
            )
            for fault, text in {
                "no_layer": "not a Keras layer",
                "no_rows": "[batch, features]",
                "stateful": "agent.recurrent=true gives a memory",
            }.items()
        ),
    ],
)
def test_what_cannot_work_or_has_no_effect_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        agent_for(*overrides.split())


def test_a_shared_encoder_reads_a_batch_once_unless_a_tape_follows_the_observation():
    agent = agent_for(*fitted("ppo"), STATEFUL, "network.share_encoder=true")
    actor, [critic], observation = agent.actor, agent.critics, tf.ones((4, 2))
    with tf.GradientTape(), learning([actor, critic]):
        assert actor.features_at(observation) is critic.features_at(observation)
        assert actor.features_at(observation) is not critic.features_at(observation + 0)
        with tf.GradientTape() as inner:
            inner.watch(observation)
            value = critic.at(observation)
        assert inner.gradient(value, observation) is not None
