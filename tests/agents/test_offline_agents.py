"""Losses against values that are worked out here in NumPy, with noise that both sides know."""

import numpy as np
import pytest
import tensorflow as tf
from known_values import BATCH, KnownNoise, forward, log_normal, stock_twin, values
from shortcuts import agent_for, composed
from support import fitted
from tf_agents.agents.cql.cql_sac_agent import CqlSacAgent

from rlhydra.engine.components import build_buffer
from rlhydra.engine.inputs import read_inputs


def noise(*shape):
    return KnownNoise().normal(shape).numpy().astype(float)


S, A, NEXT_A = (
    np.array(x) for x in (BATCH[0].observation, BATCH[1].action, BATCH[1].info["next_action"])
)
R, D, NEXT_S = (np.array(x) for x in (BATCH[2].reward, BATCH[2].discount, BATCH[2].observation))


def shaken(name, *overrides):
    """An agent whose networks all differ, targets from their sources too."""
    agent, rng = agent_for(*fitted(name), *overrides), np.random.default_rng(0)
    agent._generator = KnownNoise()
    for variable in agent.trainable_variables:
        if variable.shape.rank:
            variable.assign_add(rng.normal(0, 0.1, variable.shape))
    return agent


def losses(agent):
    extra = agent.loss(BATCH).extra._asdict()
    return {k: float(v) for k, v in extra.items() if v is not None and k != "td_error"}


class Policy:
    def __init__(self, network, state):
        self.mean, spread = np.split(forward(network, state), 2, -1)
        self.deviation = np.exp(-5 + 2.5 * (np.tanh(spread) + 1))

    def sample(self, *count):
        return np.tanh(self.mean + self.deviation * noise(*count, 16, 2))

    def log_prob(self, action):
        return (
            log_normal(np.arctanh(action), self.mean, self.deviation) - np.log(1 - action**2)
        ).sum(-1)


def critic_loss(agent, next_value, gamma=0.99):
    return ((values(agent.critics, S, A) - R - gamma * D * next_value) ** 2).sum(0).mean()


def near(value):
    return pytest.approx(value, rel=2e-4, abs=1e-6)


def test_bc():
    agent = shaken("bc")
    policy = Policy(agent.actor, S)
    log_pi = policy.log_prob(policy.sample())
    assert losses(agent)["actor_loss"] == near(
        (log_pi - policy.log_prob(A.clip(-0.999, 0.999))).mean()
    )
    agent.train(BATCH)  # Adam's first step is its learning rate, downhill
    assert float(agent._entropy_weight.value) == near(1 - 5e-4 * np.sign((-log_pi + 2).mean()))


def divergence(agent, kind, state, logged):
    policy = Policy(agent.actor, state)
    if kind in ("kl", "mmd"):
        behaviour = Policy(agent._behaviour.actor, state)
        ours, theirs = policy.sample(4), behaviour.sample(4)
        if kind == "kl":
            return (policy.log_prob(ours) - behaviour.log_prob(ours.clip(-0.999, 0.999))).mean(0)
        pairs = [(ours, ours), (theirs, theirs), (ours, theirs)]
        k = [
            np.mean([np.exp(-np.abs(x - y).sum(-1) / 20) for x in xs for y in ys], 0)
            for xs, ys in pairs
        ]
        return k[0] + k[1] - 2 * k[2]
    ours, theirs = (
        forward(agent._discriminator.network, state, a)[:, 0] for a in (policy.sample(), logged)
    )
    return (
        1 + np.log(np.logaddexp(0, ours) + 1e-8) - np.logaddexp(0, theirs)
        if kind == "dual_kl"
        else ours - theirs
    )


@pytest.mark.parametrize("penalty", [True, False])
@pytest.mark.parametrize("kind", ["kl", "mmd", "dual_kl", "wasserstein"])
def test_brac(kind, penalty):
    settings = [
        "agent.alpha=3",
        "agent.entropy_weight=0.2",
        "agent.critics=3",
        "agent.pessimism=0.75",
    ]
    agent = shaken(
        "brac",
        *settings,
        f"agent.divergence={kind}",
        f"agent.value_penalty={penalty}",
        "agent.actor_warmup=5",
    )

    def mixed_and_log_pi(critics, state):
        policy = Policy(agent.actor, state)
        found = values(critics, state, policy.sample())
        return 0.75 * found.min(0) + 0.25 * found.max(0), policy.log_prob(policy.sample())

    value, log_pi = mixed_and_log_pi(agent.target_critics, NEXT_S)
    next_value = value - 0.2 * log_pi - penalty * 3 * divergence(agent, kind, NEXT_S, NEXT_A)
    value, log_pi = mixed_and_log_pi(agent.critics, S)
    for step, trusted in ((5, 0), (6, 1)):
        agent.train_step_counter.assign(step)
        found = losses(agent)
        assert found["critic_loss"] == near(critic_loss(agent, next_value))
        assert found["actor_loss"] == near(
            (0.2 * log_pi + 3 * divergence(agent, kind, S, A) - trusted * value).mean()
        )


def test_bracs_discriminator_pays_for_steep_slopes_and_makes_three_updates():
    agent = shaken(
        "brac",
        "agent.divergence=wasserstein",
        "agent.learn_alpha=true",
        "agent.alpha=500",
        "agent.target_divergence=0",
    )
    network = agent._discriminator.network
    network.variables[0].assign(8 * network.variables[0])
    sampled = Policy(agent.actor, S).sample()
    between = sampled + KnownNoise().uniform([16, 1]).numpy() * (A - sampled)
    slopes = [
        (forward(network, S, between + h) - forward(network, S, between - h))[:, 0] / 2e-6
        for h in 1e-6 * np.eye(2)
    ]
    penalty = 5 * np.maximum(np.hypot(*slopes) - 1, 0) ** 2
    gap = divergence(agent, "wasserstein", S, A).mean()
    assert penalty.any() and losses(agent)["discriminator_loss"] == near(penalty.mean() - gap)
    agent.train(BATCH)
    assert int(agent._discriminator._optimizer.iterations) == 3
    assert float(agent._alpha.value) == pytest.approx(500 if gap > 0 else 500 - 1e-3, abs=1e-4)


def test_max_q_takes_the_best_of_ten_samples():
    agent = shaken("brac")
    best, policy = agent.test_policies["max_q"], Policy(agent.actor, S)
    samples = np.tanh(policy.mean + policy.deviation * best._noise.numpy())
    expected = samples[values(agent.critics[:1], S, samples)[0].argmax(0), range(16)]
    assert len(samples) == 10
    np.testing.assert_allclose(best.distribution(BATCH[0]).action.mode(), expected, atol=1e-5)


def test_bcq():
    agent = shaken("bcq", "agent.tau=0.25")
    decoder = agent._proposer.decoder

    def propose(proposer, state, latent):
        action = np.tanh(forward(decoder, state, latent.clip(-0.5, 0.5)))
        return (action + 0.15 * np.tanh(forward(proposer.perturbation, state, action))).clip(-1, 1)

    found = values(
        agent.target_critics, NEXT_S, propose(agent._target_proposer, NEXT_S, noise(10, 16, 4))
    )
    mean, log_scale = np.split(forward(agent._encoder, S, A), 2, -1)
    error = np.tanh(forward(decoder, S, mean + np.exp(log_scale) * noise(16, 4))) - A
    kl = -log_scale + (np.exp(2 * log_scale) + mean**2 - 1) / 2
    assert losses(agent) == {
        "critic_loss": near(critic_loss(agent, (0.75 * found.min(0) + 0.25 * found.max(0)).max(0))),
        "actor_loss": near(
            -values(agent.critics[:1], S, propose(agent._proposer, S, noise(16, 4))).mean()
        ),
        "vae_loss": near((error**2).mean() + 0.5 * kl.mean()),
    }
    # The reference's defects: the target perturbation must follow, and the VAE have its own rate.
    watched = [
        n.variables[0]
        for n in (agent._target_proposer.perturbation, agent._proposer.perturbation, decoder)
    ]
    target, source, before = (variable.numpy() for variable in watched)
    agent.train(BATCH)
    np.testing.assert_allclose(watched[0], 0.75 * target + 0.25 * source, atol=1e-6)
    assert np.abs(watched[2] - before).max() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("first_form", [False, True])
def test_iql(first_form):
    agent = shaken("iql", "agent.inverse_temperature=30", f"agent.first_form={first_form}")
    agent.actor._log_std.assign([3, -0.5])
    advantage = values(agent.target_critics, S, A).min(0) - forward(agent.value, S)[:, 0]
    mean, log_std = forward(agent.actor, S), [3 if first_form else 2, -0.5]
    log_pi = log_normal(A, mean if first_form else np.tanh(mean), np.exp(log_std)).sum(-1)
    assert losses(agent) == {
        "critic_loss": near(critic_loss(agent, forward(agent.value, NEXT_S)[:, 0])),
        "value_loss": near((np.abs(0.7 - (advantage < 0)) * advantage**2).mean()),
        "actor_loss": near(-(np.minimum(np.exp(30 * advantage), 100) * log_pi).mean()),
    }


def test_iql_weighs_actions_by_the_value_after_its_step_and_lowers_the_actors_rate():
    agent = shaken("iql", "agent.learning_rate=0.1")
    q = values(agent.target_critics, S, A).min(0)
    log_pi = log_normal(A, np.tanh(forward(agent.actor, S)), np.exp(agent.actor._log_std)).sum(-1)
    found = float(agent.train(BATCH).extra.actor_loss)
    weights = np.minimum(np.exp(3 * (q - forward(agent.value, S)[:, 0])), 100)
    assert found == near(-(weights * log_pi).mean())
    agent.set_progress(200, 600)
    assert float(agent.actor_optimizer.learning_rate) == near(0.075)


def test_td3_bc():
    agent = shaken("td3_bc")
    agent.run_networks.normalizer.adopt(S.mean(0), 1 / S.std(0))
    state, next_state = ((x - S.mean(0)) / S.std(0) for x in (S, NEXT_S))
    next_action = np.tanh(forward(agent.target_actor, next_state)) + (0.2 * noise(16, 2)).clip(
        -0.5, 0.5
    )
    target = R + 0.99 * D * values(agent.target_critics, next_state, next_action.clip(-1, 1)).min(0)
    action = np.tanh(forward(agent.actor, state))
    value = values(agent.critics[:1], state, action)
    assert losses(agent) == {
        "critic_loss": near(((values(agent.critics, state, A) - target) ** 2).sum(0).mean()),
        "actor_loss": near(((action - A) ** 2).mean() - 2.5 * value.mean() / np.abs(value).mean()),
    }


def test_rebrac():
    agent = shaken("rebrac", "agent.actor_penalty=0.3", "agent.critic_penalty=0.7")

    def normed_values(critics, state, action):
        for kernel, bias, gain, shift, last, last_bias in (c.get_weights() for c in critics):
            hidden = np.maximum(np.hstack([state, action]) @ kernel + bias, 0)
            hidden = (hidden.T - hidden.mean(1)) / np.sqrt(hidden.var(1) + 1e-5)
            yield ((hidden.T * gain + shift) @ last + last_bias)[:, 0]

    smoothing = (0.2 * noise(16, 2)).clip(-0.5, 0.5)
    next_action = (np.tanh(forward(agent.target_actor, NEXT_S)) + smoothing).clip(-1, 1)
    next_q = np.minimum(*normed_values(agent.target_critics, NEXT_S, next_action))
    target = R + 0.99 * D * (next_q - 0.7 * ((next_action - NEXT_A) ** 2).sum(1))
    action = np.tanh(forward(agent.actor, S))
    q = np.minimum(*normed_values(agent.critics, S, action))
    assert losses(agent) == {
        "critic_loss": near(
            sum((v - target) ** 2 for v in normed_values(agent.critics, S, A)).mean()
        ),
        "actor_loss": near((0.3 * ((action - A) ** 2).sum(1) - q / np.abs(q).mean()).mean()),
    }


@pytest.mark.parametrize(("name", "rows"), [("td3_bc", 112), ("rebrac", 110)])
def test_rebrac_leaves_out_the_rows_at_a_time_limit(name, rows):
    config = composed(*fitted(name))
    spaces, data, *_ = read_inputs(config)
    buffer = build_buffer(config, spaces, agent_for(*fitted(name)), data.table, data.training)
    [drawn] = buffer.sample(500, np.random.default_rng(0))
    assert len(np.unique(drawn["reward"])) == rows and not drawn["discount"].all()
    assert (drawn["extra_next_action"] == drawn["action"]).all(-1)[drawn["discount"] > 0].any() == (
        rows == 112
    )


def test_cql_equals_the_stock_agent(monkeypatch):
    agent = shaken("cql")
    now, chosen, then = BATCH

    def draw(step, count=None, training=False):
        return agent.actor.at(step.observation).draw(agent._generator, count)

    uniform = tf.reshape(tf.transpose(KnownNoise().uniform([10, 16, 2], -1, 1), [1, 0, 2]), [-1, 2])
    monkeypatch.setattr(tf.random, "uniform", lambda *_, **__: uniform)
    keys = {"cql_alpha": 1.0, "num_cql_samples": 10, "include_critic_entropy_term": False}
    stock = stock_twin(
        CqlSacAgent, agent, alpha_optimizer=None, use_lagrange_cql_alpha=False, **keys
    )
    stock._actions_and_log_probs = draw
    stock._sample_and_transpose_actions_and_log_probs = lambda *a, **k: [
        stock._transpose_tile_and_batch_dims(x) for x in draw(*a, **k)
    ]
    fit = stock._critic_loss_with_optional_entropy_term(
        now, chosen.action, then, tf.math.squared_difference, 0.99
    )
    found = losses(agent)
    assert found["critic_loss"] == near(0.5 * float(fit))
    assert found["conservative_loss"] == near(float(stock._cql_loss(now, chosen.action)))
    assert found["actor_loss"] == near(float(stock.actor_loss(now, chosen.action)))


def test_weight_decay_pulls_towards_zero_and_targets_start_as_copies():
    agent = agent_for(*fitted("iql"), "agent.weight_decay=1e6", "agent.target_period=2")
    critic, target = (nets[1].variables[0] for nets in (agent.critics, agent.target_critics))
    before = critic.numpy()
    agent.train(BATCH)
    np.testing.assert_array_equal(target, before)
    np.testing.assert_allclose(critic, before - 3e-4 * np.sign(before), atol=1e-6)
