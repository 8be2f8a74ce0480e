"""Updates against TF-Agents' own, or against values worked out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from support import fitted, make_agent, make_batch
from test_offline_agents import KnownNoise, values
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.td3.td3_agent import Td3Agent
from tf_agents.trajectories import restart

WEIGHTS = np.linspace(0.5, 1.5, 16, dtype=np.float32)


def steady_agent(name, *overrides):
    agent = make_agent(*fitted(name), "agent.gamma=0.9", *overrides)
    agent._generator = KnownNoise()
    return agent


def assert_same_weights(ours, stock):
    for mine, theirs in zip(ours.trainable_variables, stock.trainable_variables, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [[], ["agent.reward_scale=5", "agent.gradient_clipping=0.01", "agent.target_period=2"]],
)
def test_sac_updates_equal_those_of_the_stock_agent(overrides):
    overrides = [*overrides, "agent.tau=0.3", "agent.initial_temperature=0.5"]
    ours, stock = steady_agent("sac", *overrides), steady_agent("sac", *overrides)
    stock._actions_and_log_probs = lambda step, training: stock._actor_network(step.observation)[
        0
    ].draw(KnownNoise())
    for seed in range(3):
        info = ours.train(make_batch(seed), WEIGHTS).extra
        expected = SacAgent._train(stock, make_batch(seed), WEIGHTS).extra
        assert float(info.critic_loss) == pytest.approx(float(expected.critic_loss), rel=1e-4)
        assert float(info.actor_loss) == pytest.approx(float(expected.actor_loss), rel=1e-4)
        # The stock agent measures the entropy again after the actor's step, so only nearly.
        assert float(info.alpha_loss) == pytest.approx(float(expected.alpha_loss), rel=1e-2)
    assert_same_weights(ours, stock)


def test_td3_updates_equal_those_of_the_stock_agent():
    settings = ["agent.target_noise=0", "agent.policy_delay=1", "agent.tau=0.3"]
    ours, stock = steady_agent("td3", *settings), steady_agent("td3", *settings)
    for seed in range(3):
        info = ours.train(make_batch(seed), WEIGHTS).extra
        expected = Td3Agent._train(stock, make_batch(seed), WEIGHTS).extra
        assert float(info.critic_loss) == pytest.approx(float(expected.critic_loss), rel=1e-4)
        assert float(info.actor_loss) == pytest.approx(float(expected.actor_loss), rel=1e-4)
    assert_same_weights(ours, stock)


def test_td3_smooths_its_target_within_bounds_and_delays_its_actor():
    agent = steady_agent("td3", "agent.target_noise=5", "agent.target_noise_clip=1.5")
    now, chosen, then = batch = make_batch(0)
    noise = np.clip(5 * KnownNoise().normal([16, 2]), -1.5, 1.5)
    action = np.clip(agent._target_actor_network(then.observation)[0] + noise, -1, 1)
    targets = (agent._target_critic_network_1, agent._target_critic_network_2)
    value = np.min([net((then.observation, tf.constant(action)))[0] for net in targets], 0)
    critics = (agent._critic_network_1, agent._critic_network_2)
    errors = [
        net((now.observation, chosen.action))[0] - then.reward - 0.9 * then.discount * value
        for net in critics
    ]
    before = agent._actor_network.variables[0].numpy()
    np.testing.assert_allclose(agent.train(batch).extra.td_error, np.abs(errors).mean(0), atol=1e-6)
    np.testing.assert_array_equal(agent._actor_network.variables[0], before)
    agent.train(batch)
    assert not np.array_equal(agent._actor_network.variables[0], before)


def test_dqn_picks_the_next_action_online_and_values_it_by_the_target():
    agent = steady_agent("dqn", "agent.learning_rate=0.5", "agent.target_period=3")
    first = agent._q_network.variables[0].numpy()
    agent.train(make_batch(0, discrete=True))
    now, chosen, then = batch = make_batch(1, discrete=True)
    online, target = (
        net(then.observation)[0].numpy() for net in (agent._q_network, agent._target_q_network)
    )
    assert (online.argmax(1) != target.argmax(1)).any()
    goal = then.reward + 0.9 * then.discount * target[range(16), online.argmax(1)]
    error = np.abs(goal - agent._q_network(now.observation)[0].numpy()[range(16), chosen.action])
    huber = np.where(error < 1, error**2 / 2, error - 0.5)
    assert float(agent.train(batch, WEIGHTS).loss) == pytest.approx(
        np.mean(huber * WEIGHTS), rel=1e-5
    )
    np.testing.assert_array_equal(agent._target_q_network.variables[0], first)
    agent.train(batch)
    np.testing.assert_array_equal(
        agent._target_q_network.variables[0], agent._q_network.variables[0]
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
    action, log_pi = agent._actor(then.observation)[0].draw(KnownNoise())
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

    values = np.array([value(critic) for critic in agent._critics])
    target = then.reward + 0.9 * then.discount * (values[:, 16:].min(0) - 0.5 * log_pi)
    expected = 0.5 * np.mean(((values[:, :16] - target.numpy()) ** 2).sum(0) * WEIGHTS)
    assert float(agent.train(batch, WEIGHTS).extra.critic_loss) == pytest.approx(expected, rel=1e-4)
    temperatures = [float(agent.train(batch).extra.temperature) for _ in range(3)]
    assert temperatures[0] == temperatures[1] != temperatures[2]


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
