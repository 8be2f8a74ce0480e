"""Updates against TF-Agents' own, or against values worked out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from known_values import KnownNoise, log_normal, stock_twin, values
from scipy.special import softmax
from shortcuts import agent_for
from support import fitted, make_batch
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.td3.td3_agent import Td3Agent
from tf_agents.trajectories import restart

from rlhydra.agents.updating import Batch

WEIGHTS = np.linspace(0.5, 1.5, 16, dtype=np.float32)


def steady_agent(name, *overrides):
    agent = agent_for(*fitted(name), "agent.gamma=0.9", *overrides)
    agent._generator = KnownNoise()
    return agent


def assert_same_weights(ours, twin):
    for mine, theirs in zip(ours.trainable_variables, twin.trainable_variables, strict=True):
        if mine.shape.rank:  # the stock agent has a temperature of its own
            np.testing.assert_allclose(mine, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [[], ["agent.reward_scale=5", "agent.gradient_clipping=0.01", "agent.target_period=2"]],
)
def test_sac_updates_equal_those_of_the_stock_agent(overrides):
    overrides = [*overrides, "agent.tau=0.3", "agent.initial_temperature=0.5"]
    ours, twin = steady_agent("sac", *overrides), steady_agent("sac", *overrides)
    stock = stock_twin(
        SacAgent,
        twin,
        alpha_optimizer=twin._alpha_optimizer,
        target_update_tau=0.3,
        target_update_period=twin._target_period,
        reward_scale_factor=twin.reward_scale,
        initial_log_alpha=np.log(0.5),
        target_entropy=-2,
    )
    stock._actions_and_log_probs = lambda step, training: twin.actor.at(step.observation).draw(
        KnownNoise()
    )
    for seed in range(3):
        info = ours.train(make_batch(seed), WEIGHTS).extra
        expected = stock.train(make_batch(seed), WEIGHTS).extra
        assert float(info.critic_loss) == pytest.approx(float(expected.critic_loss), rel=1e-4)
        assert float(info.actor_loss) == pytest.approx(float(expected.actor_loss), rel=1e-4)
        # The stock agent measures the entropy again after the actor's step, so only nearly.
        assert float(info.alpha_loss) == pytest.approx(float(expected.alpha_loss), rel=1e-2)
    assert_same_weights(ours, twin)


def test_td3_updates_equal_those_of_the_stock_agent():
    settings = ["agent.target_noise=0", "agent.policy_delay=1", "agent.tau=0.3"]
    ours, twin = steady_agent("td3", *settings), steady_agent("td3", *settings)
    stock = stock_twin(
        Td3Agent,
        twin,
        target_actor_network=twin.target_actor,
        target_update_tau=0.3,
        td_errors_loss_fn=tf.math.squared_difference,
        target_policy_noise=0,
    )
    for seed in range(3):
        info = ours.train(make_batch(seed), WEIGHTS).extra
        expected = stock.train(make_batch(seed), WEIGHTS).extra
        assert float(info.critic_loss) == pytest.approx(float(expected.critic_loss), rel=1e-4)
        assert float(info.actor_loss) == pytest.approx(float(expected.actor_loss), rel=1e-4)
    assert_same_weights(ours, twin)


def test_td3_smooths_its_target_within_bounds_and_delays_its_actor():
    agent = steady_agent("td3", "agent.target_noise=5", "agent.target_noise_clip=1.5")
    now, chosen, then = batch = make_batch(0)
    noise = np.clip(5 * KnownNoise().normal([16, 2]), -1.5, 1.5)
    action = np.clip(agent.target_actor(then.observation)[0] + noise, -1, 1)
    targets = agent.target_critics
    value = np.min([net((then.observation, tf.constant(action)))[0] for net in targets], 0)
    critics = agent.critics
    errors = [
        net((now.observation, chosen.action))[0] - then.reward - 0.9 * then.discount * value
        for net in critics
    ]
    before = agent.actor.variables[0].numpy()
    np.testing.assert_allclose(agent.train(batch).extra.td_error, np.abs(errors).mean(0), atol=1e-6)
    np.testing.assert_array_equal(agent.actor.variables[0], before)
    agent.train(batch)
    assert not np.array_equal(agent.actor.variables[0], before)


def test_dqn_picks_the_next_action_online_and_values_it_by_the_target():
    agent = steady_agent("dqn", "agent.learning_rate=0.5", "agent.target_period=3")
    first = agent.critics[0].variables[0].numpy()
    agent.train(make_batch(0, discrete=True))
    now, chosen, then = batch = make_batch(1, discrete=True)
    online, target = (
        net(then.observation)[0].numpy() for net in (agent.critics[0], agent.target_critics[0])
    )
    assert (online.argmax(1) != target.argmax(1)).any()
    goal = then.reward + 0.9 * then.discount * target[range(16), online.argmax(1)]
    error = np.abs(goal - agent.critics[0](now.observation)[0].numpy()[range(16), chosen.action])
    huber = np.where(error < 1, error**2 / 2, error - 0.5)
    assert float(agent.train(batch, WEIGHTS).loss) == pytest.approx(
        np.mean(huber * WEIGHTS), rel=1e-5
    )
    np.testing.assert_array_equal(agent.target_critics[0].variables[0], first)
    agent.train(batch)
    np.testing.assert_array_equal(
        agent.target_critics[0].variables[0], agent.critics[0].variables[0]
    )


@pytest.mark.parametrize(("env_steps", "epsilon"), [(0, 1), (50, 0.6), (5000, 0.2)])
def test_dqn_explores_on_schedule(env_steps, epsilon):
    agent = steady_agent("dqn", "agent.epsilon_end=0.2", "agent.epsilon_steps=100")
    agent.end_iteration(env_steps, 10_000)
    chances = agent.collect_policy.distribution(
        restart(tf.ones([1, 2]), 1)
    ).action.probs_parameter()
    np.testing.assert_allclose(
        sorted(chances[0]), [epsilon / 4] * 3 + [1 - 0.75 * epsilon], atol=1e-6
    )


def test_crossq_normalises_both_halves_as_one_batch_and_has_no_target():
    agent = steady_agent("crossq", "agent.initial_temperature=0.5")
    now, chosen, then = batch = make_batch(0)
    action, log_pi = agent.actor(then.observation)[0].draw(KnownNoise())
    joint = np.vstack(
        [np.hstack([now.observation, chosen.action]), np.hstack([then.observation, action])]
    )

    def value(critic):
        kernel, bias, last_kernel, last_bias = (
            v.numpy() for v in critic.variables if "dense" in v.name
        )
        standard = lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3)  # noqa: E731
        return (standard(np.maximum(standard(joint) @ kernel + bias, 0)) @ last_kernel + last_bias)[
            :, 0
        ]

    values = np.array([value(critic) for critic in agent.critics])
    target = then.reward + 0.9 * then.discount * (values[:, 16:].min(0) - 0.5 * log_pi)
    expected = 0.5 * np.mean(((values[:, :16] - target.numpy()) ** 2).sum(0) * WEIGHTS)
    assert float(agent.train(batch, WEIGHTS).extra.critic_loss) == pytest.approx(expected, rel=1e-4)
    temperatures = [float(agent.train(batch).extra.temperature) for _ in range(3)]
    assert temperatures[0] == temperatures[1] != temperatures[2]


@pytest.mark.parametrize(("setting", "combined"), [("lowest", np.min), ("mean", np.mean)])
def test_crossqs_actor_climbs_the_lower_critic_or_their_mean(setting, combined):
    agent = steady_agent("crossq", f"agent.actor_value={setting}", "agent.initial_temperature=0.5")
    batch = Batch(make_batch(0))
    q = [critic.at(batch.observation, batch.action) for critic in agent.critics]
    losses = agent.actor_losses(batch, batch.action, tf.constant(WEIGHTS))
    np.testing.assert_allclose(losses, 0.5 * WEIGHTS - combined(q, 0), atol=1e-6)


@pytest.mark.parametrize(("decays", "rate"), [(True, 0.001), (False, 0.004)])
def test_crossqs_rates_fall_with_the_budget_if_asked(decays, rate):
    agent = steady_agent(
        "crossq", "agent.learning_rate=4e-3", f"agent.learning_rate_decay={decays}"
    )
    agent.set_progress(750, 1000)
    for optimizer in (agent.actor_optimizer, agent.critic_optimizer):
        assert float(optimizer.learning_rate) == pytest.approx(rate)
    agent.train(make_batch(0))
    logged = agent.logged_numbers.peek().get("agent/learning_rate")
    assert logged == (pytest.approx((rate, 1)) if decays else None)


@pytest.mark.parametrize("entropy", [0.5, 0])
def test_sac_takes_the_lower_of_two_drawn_targets_and_climbs_the_mean_of_all(entropy):
    settings = ("agent.critics=5", "agent.actor_value=mean", "agent.initial_temperature=0.5")
    agent = steady_agent("sac", *settings, f"agent.entropy_in_target={bool(entropy)}")
    now, chosen, then = batch = make_batch(0)
    next_action, next_log_pi = agent.actor(then.observation)[0].draw(KnownNoise())
    drawn = np.argsort(KnownNoise().normal([5]))[:2]
    assert set(drawn) != {0, 1}
    next_q = values(agent.target_critics, then.observation, next_action)[drawn].min(0)
    target = then.reward + 0.9 * then.discount * (next_q - entropy * next_log_pi)
    errors = values(agent.critics, now.observation, chosen.action) - target.numpy()
    action, log_pi = agent.actor(now.observation)[0].draw(KnownNoise())
    info = agent.loss(batch).extra
    assert len(errors) == 5
    assert float(info.critic_loss) == pytest.approx(0.5 * (errors**2).sum(0).mean(), rel=1e-4)
    expected = 0.5 * log_pi - values(agent.critics, now.observation, action).mean(0)
    assert float(info.actor_loss) == pytest.approx(np.mean(expected), rel=1e-4)


def test_sac_delays_its_actor_and_temperature_but_moves_every_critic_and_target():
    agent = steady_agent("sac", "agent.critics=3", "agent.policy_delay=2")
    networks = [agent.actor, *agent.critics, *agent.target_critics]
    watched = [agent._log_alpha, *(network.variables[0] for network in networks)]
    for expected in ([False] * 2 + [True] * 6, [True] * 8):
        before = [variable.numpy() for variable in watched]
        agent.train(make_batch(0))
        assert [bool(np.any(v != old)) for v, old in zip(watched, before, strict=True)] == expected


def xqc_outputs(network, inputs, statistics=None):
    """With the batch's statistics, or with those of `statistics`, which has not yet learned."""
    first, middle, last = (v.numpy() for v in network.variables if "dense" in v.name)

    def standard(x):
        mean, variance = statistics or (x.mean(0), x.var(0))
        return (x - mean) / np.sqrt(variance + 1e-3)

    return np.maximum(standard(standard(inputs) @ first), 0) @ middle + last


def test_xqc_fits_the_projected_distribution_of_the_lower_target():
    agent = steady_agent("xqc", "agent.atoms=11", "agent.value_bound=2", "agent.policy_delay=9")
    for target in agent.target_critics:
        kernel = target.torso_kernels[-1]
        kernel.assign(tf.reverse(kernel, [0]))  # so that they differ from their sources
    now, chosen, then = batch = make_batch(0)
    mean, spread = np.split(xqc_outputs(agent.actor, np.array(then.observation), (0, 1)), 2, -1)
    noise = KnownNoise().normal([16, 2]).numpy()
    action = np.tanh(mean + np.exp(spread) * noise)
    log_pi = (log_normal(noise, 0, 1) - spread - np.log(1 - action**2)).sum(-1)
    joint = np.block(
        [[now.observation.numpy(), chosen.action.numpy()], [then.observation.numpy(), action]]
    )
    online, later = (
        softmax([xqc_outputs(network, joint) for network in some], -1)
        for some in (agent.critics, agent.target_critics)
    )
    atoms, target = np.linspace(-2, 2, 11), np.zeros((16, 11))
    lower = (later[:, 16:] @ atoms).argmin(0)
    assert set(lower) == {0, 1}
    for row, (reward, discount) in enumerate(
        zip(then.reward.numpy(), then.discount.numpy(), strict=True)
    ):
        for atom, mass in zip(atoms, later[lower[row], 16 + row], strict=True):
            moved = np.clip(reward + 0.9 * discount * (atom - 0.01 * log_pi[row]), -2, 2)
            target[row] += mass * np.maximum(0, 1 - np.abs(atoms - moved) / 0.4)
    info = agent.train(batch, WEIGHTS).extra
    entropies = -(target * np.log(online[:, :16])).sum((0, 2))
    assert float(info.critic_loss) == pytest.approx(np.mean(entropies * WEIGHTS), rel=1e-4)
    errors = np.abs((online[:, :16] - target) @ atoms).mean(0)
    np.testing.assert_allclose(info.td_error, errors, atol=1e-4)
    edges = target[:, [0, -1]].sum(1).mean()
    assert edges > 0.01
    assert agent.logged_numbers.take()["agent/edge_mass"] == (pytest.approx(edges, rel=1e-4), 1)


def test_xqcs_actor_climbs_the_lower_mean_under_the_critics_running_statistics():
    agent, batch = steady_agent("xqc"), Batch(make_batch(0))
    inputs = np.hstack([batch.observation, batch.action])
    masses = softmax([xqc_outputs(critic, inputs, (0, 1)) for critic in agent.critics], -1)
    expected = 0.01 * WEIGHTS - (masses @ np.linspace(-5, 5, 101)).min(0)
    np.testing.assert_allclose(
        agent.actor_losses(batch, batch.action, WEIGHTS), expected, atol=1e-5
    )


def test_xqc_keeps_its_units_weights_at_norm_1_and_averages_them_into_its_targets():
    agent = steady_agent("xqc", "agent.learning_rate=0.3", "agent.tau=0.25", "agent.policy_delay=1")
    kernels = [k for network in (agent.actor, *agent.critics) for k in network.torso_kernels]
    before = [kernel.numpy() for kernel in kernels]
    agent.train(make_batch(0))
    assert len(kernels) == 6
    for old, new in zip(before, kernels, strict=True):
        np.testing.assert_allclose(np.linalg.norm([old, new], axis=1), 1, atol=1e-5)
        assert np.abs(new - old).max() > 0.1
    np.testing.assert_allclose(
        agent.target_critics[1].torso_kernels[-1], 0.75 * before[-1] + 0.25 * kernels[-1], atol=1e-6
    )
