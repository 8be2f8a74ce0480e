"""QR-DQN, Rainbow and TQC, against values worked out step by step in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from known_values import KnownNoise, forward
from scipy.special import huber, log_softmax, softmax
from shortcuts import Traced, agent_for
from support import REPOSITORY, fitted, make_batch

from rlhydra.agents.updating import Batch
from rlhydra.errors import ConfigError
from rlhydra.networks.noisy import NoisyDense, noise_on, redraw_noise
from rlhydra.networks.returns import Atoms

MASKED = ("env.id=null", "env._target_=team_envs.Nim", "train.num_envs=1")
PLAIN = ("agent.noisy=false", "agent.atoms=7", "agent.lowest_return=-1", "agent.highest_return=2")


def apart(name, *overrides):
    """An agent whose targets differ from its critics."""
    agent, rng = agent_for(*fitted(name), "agent.gamma=0.9", *overrides), np.random.default_rng(0)
    for network in (*agent.critics, *agent.target_critics):
        for weight in network.trainable_variables:
            weight.assign_add(rng.normal(0, 0.3, weight.shape))
    agent.generator = KnownNoise()
    return agent


def columns(transition):
    now, chosen, then = tf.nest.map_structure(np.array, transition)
    return now.observation, chosen.action, then.reward, then.discount, then.observation


def quantile_loss(quantiles, targets):
    """Summed over the quantiles of one step."""
    shares = (2 * np.arange(len(quantiles)) + 1) / (2 * len(quantiles))
    return sum(
        np.mean([abs(share - (t < quantile)) * huber(1, t - quantile) for t in targets])
        for share, quantile in zip(shares, quantiles, strict=True)
    )


def projected(atoms, returns, masses):
    places = (np.clip(returns, atoms[0], atoms[-1]) - atoms[0]) / (atoms[1] - atoms[0])
    return np.array([masses @ np.maximum(0, 1 - abs(places - at)) for at in range(len(atoms))])


def test_qrdqns_loss_and_its_gradient():
    agent, transition = apart("qrdqn"), make_batch(0, discrete=True)
    now, action, reward, discount, then = columns(transition)
    [critic], [target] = agent.critics, agent.target_critics

    def expected():
        quantiles, choosing = (forward(critic, x).reshape(16, 4, 5) for x in (now, then))
        later = forward(target, then).reshape(16, 4, 5)[range(16), choosing.mean(2).argmax(1)]
        targets = reward[:, None] + 0.9 * discount[:, None] * later
        return np.array(list(map(quantile_loss, quantiles[range(16), action], targets)))

    info = agent.loss(transition)
    assert set(discount) == {0, 0.5, 1}
    np.testing.assert_allclose(info.extra.td_error, expected(), rtol=1e-4)
    assert float(info.loss) == pytest.approx(expected().mean(), rel=1e-4)
    batch, bias = Batch(transition), critic.trainable_variables[-1]
    targets = agent.td_target(batch)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(agent.critic_losses(batch, agent.q_values(batch), targets))
    slope, nudge = tape.gradient(loss, bias)[3], 1e-3 * np.eye(20)[3]
    bias.assign_add(nudge)
    above = expected().mean()
    bias.assign_sub(2 * nudge)
    assert float(slope) == pytest.approx((above - expected().mean()) / 2e-3, abs=1e-3)


@pytest.mark.parametrize("dueling", [False, True])
def test_rainbows_projection_and_loss(dueling):
    agent = apart("rainbow", *PLAIN, f"agent.dueling={dueling}")
    now, action, reward, discount, then = columns(transition := make_batch(0, discrete=True))
    atoms, [critic], [target] = np.linspace(-1, 2, 7), agent.critics, agent.target_critics

    def logits(network, observation):
        rows = forward(network, observation).reshape(16, -1, 7)
        return rows[:, :1] + rows[:, 1:] - rows[:, 1:].mean(1, keepdims=True) if dueling else rows

    best = (softmax(logits(critic, then), 2) @ atoms).argmax(1)
    later = softmax(logits(target, then), 2)[range(16), best]
    returns = reward[:, None] + 0.9 * discount[:, None] * atoms
    masses = np.array([projected(atoms, *row) for row in zip(returns, later, strict=True)])
    np.testing.assert_allclose(agent.td_target(Batch(transition)), masses, atol=1e-5)
    losses = -(masses * log_softmax(logits(critic, now), 2)[range(16), action]).sum(1)
    np.testing.assert_allclose(agent.loss(transition).extra.td_error, losses, rtol=1e-4)


def test_a_return_that_lands_on_an_atom_or_beyond_the_last_keeps_its_mass():
    masses = Atoms(3, 0, 2).project(tf.constant([[1.0, 2, 9], [-4, 0, 0.25]]), tf.ones((2, 3)) / 3)
    np.testing.assert_allclose(masses, np.array([[0, 1, 2], [2.75, 0.25, 0]]) / 3, atol=1e-6)


def test_rainbow_without_its_parts_is_dqn():
    off = ("agent.categorical=false", "agent.noisy=false", "agent.dueling=false")
    ours, plain = apart("rainbow", *off), apart("dqn")
    batch = make_batch(0, discrete=True)
    assert float(ours.loss(batch).loss) == pytest.approx(float(plain.loss(batch).loss))
    assert ours.collect_policy.epsilon == 1


@pytest.mark.parametrize("name", ["qrdqn", "rainbow"])
def test_a_target_follows_the_best_action_that_the_mask_allows(name):
    agent = apart(name, *MASKED, *PLAIN * (name == "rainbow"))

    def target(mask):
        seen = {"agent": tf.zeros(9, tf.int32), "observation": tf.range(9)}
        seen["action_mask"] = tf.constant([mask] * 9, tf.float32)
        batch = Batch(tf.nest.map_structure(lambda x: x[:9], make_batch(0, discrete=True)))
        batch.next_observation, batch.reward, batch.discount = seen, tf.zeros(9), tf.ones(9)
        action = tf.fill([9], mask.index(1))
        return agent.td_target(batch), agent.target_critics[0].of(seen, action).numpy()

    for mask in ([1, 0], [0, 1]):
        found, vectors = target(mask)
        if name == "rainbow":
            atoms = np.linspace(-1, 2, 7)
            vectors = np.array([projected(atoms, 0.9 * atoms, row) for row in softmax(vectors, 1)])
        np.testing.assert_allclose(found, vectors * (0.9 if name == "qrdqn" else 1), atol=1e-5)


def test_tqc_drops_the_highest_of_all_its_critics_quantiles_together():
    agent = apart("tqc", "agent.dropped=1", "agent.critics=3", "agent.initial_temperature=0.3")
    now, action, reward, discount, then = columns(transition := make_batch(0))
    later, log_pi = map(np.array, agent.actor.at(then).draw(KnownNoise()))
    pooled = np.sort(np.hstack([forward(critic, then, later) for critic in agent.target_critics]))
    targets = reward[:, None] + 0.9 * discount[:, None] * (pooled[:, :12] - 0.3 * log_pi[:, None])
    losses = [list(map(quantile_loss, forward(c, now, action), targets)) for c in agent.critics]
    chosen, log_pi = map(np.array, agent.actor.at(now).draw(KnownNoise()))
    value = np.mean([forward(critic, now, chosen) for critic in agent.critics])
    extra = agent.loss(transition).extra
    assert float(extra.critic_loss) == pytest.approx(np.mean(losses) / 5, rel=1e-4)
    assert float(extra.actor_loss) == pytest.approx(0.3 * log_pi.mean() - value, rel=1e-4)


def test_munchausens_target_has_the_bonus_and_the_entropy(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "docs/examples")
    keys = ("agent._target_=munchausen.MunchausenDqn", "+agent.alpha=0.9", "+agent.temperature=0.5")
    agent = apart("dqn", *keys)
    now, action, reward, discount, then = columns(transition := make_batch(0, discrete=True))
    q, next_q = (forward(agent.target_critics[0], x) for x in (now, then))
    bonus = 0.9 * np.clip(0.5 * log_softmax(q / 0.5, 1)[range(16), action], -1, 0)
    soft = (softmax(next_q / 0.5, 1) * (next_q - 0.5 * log_softmax(next_q / 0.5, 1))).sum(1)
    expected = reward + bonus + 0.9 * discount * soft
    np.testing.assert_allclose(agent.td_target(Batch(transition)), expected, atol=1e-5)


def test_a_noisy_layer_has_factorised_noise_that_is_off_unless_it_is_asked_for():
    network = tf.keras.Sequential([layer := NoisyDense(3, scale=0.5)])
    inputs = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    plain, drawn = network(inputs), KnownNoise().normal([7]).numpy()
    redraw_noise(network, KnownNoise())
    before, after = np.split(np.sign(drawn) * np.sqrt(np.abs(drawn)), [4])
    np.testing.assert_allclose(network(inputs), inputs @ layer.kernel.numpy(), atol=1e-6)
    with noise_on():
        noise = 0.25 * (inputs @ np.outer(before, after) + after)
        np.testing.assert_allclose(network(inputs), plain + noise, atol=1e-5)


def test_rainbow_draws_noise_in_each_update_explores_by_it_and_is_evaluated_without_it():
    trainee = Traced(*fitted("rainbow"), "agent.noise_scale=50", "agent.learning_rate=1e-30")
    networks = (*trainee.agent.critics, *trainee.agent.target_critics)
    seen, actions, scores = set(), set(), set()
    for _ in range(3):
        trainee.learn(1)
        seen |= {net.non_trainable_variables[0].numpy().tobytes() for net in networks}
        actions.add(trainee.collect(20)[0].action.tobytes())
        scores.add(trainee.eval_return())
    assert (len(seen), len(actions), len(scores)) == (6, 3, 1)


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("qrdqn", ("agent.quantiles=4", "agent.kappa=0.01"), [0, 2, 2, 4]),
        (
            "rainbow",
            ("agent.atoms=5", "agent.lowest_return=0", "agent.highest_return=4"),
            [0.25, 0, 0.5, 0, 0.25],
        ),
    ],
)
def test_the_learned_distribution_is_that_of_a_lottery(name, keys, expected):
    task = ("env.id=null", "env._target_=block_envs.Lottery", "agent.batch_size=256")
    keys += ("agent.learning_rate=3e-3", "train.env_steps=9000", "train.compiler=xla")
    if name == "rainbow":  # priorities would draw the rarer returns more often
        keys = (*keys, "buffer.priority_exponent=0", "agent.noisy=false")
    trainee = Traced(*fitted(name), *task, *keys)
    trainee.learn(1500, steps=2000)
    vector = trainee.agent.critics[0].of(tf.ones((1, 1)), tf.constant([1]))[0]
    found, margin = (softmax(vector), 0.04) if name == "rainbow" else (vector, 0.1)
    np.testing.assert_allclose(found, expected, atol=margin)
    np.testing.assert_allclose(trainee.agent.critics[0].at(tf.ones((1, 1))), [[1, 2]], atol=0.15)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("tqc", "agent.dropped=5", "only 5 agent.quantiles"),
        ("tqc", "agent.critics_in_target=1", "pools all"),
        ("rainbow", "agent.lowest_return=10", "must be below"),
        ("rainbow", "network.torso._target_=own_code.torso", "agent.noisy"),
    ],
)
def test_what_would_have_no_meaning_is_refused(name, override, message):
    with pytest.raises(ConfigError, match=message):
        agent_for(*fitted(name), override)
