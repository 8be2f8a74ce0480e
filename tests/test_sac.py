import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from support import configure
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.trajectories import PolicyStep, TimeStep, Transition

from rlhydra.engine.building import build_agent
from rlhydra.envs.probe import probe
from rlhydra.networks.distributions import SquashedNormal


class SameNoise:
    def normal(self, shape):
        return tf.random.stateless_normal(shape, [1, 2])


def make_agent(*overrides):
    config = configure(*overrides)
    agent = build_agent(config, probe(config))
    agent._generator = SameNoise()
    return agent


def make_batch(seed):
    rng = np.random.default_rng(seed)
    now, action, then = tf.constant(rng.uniform(-1, 1, (3, 16, 2)), tf.float32)
    kind, reward = tf.ones(16, tf.int32), tf.constant(rng.normal(size=16), tf.float32)
    discount = tf.constant(rng.choice([0, 0.5, 1], 16), tf.float32)
    return Transition(
        TimeStep(kind, reward * 0, discount * 0 + 1, now),
        PolicyStep(action),
        TimeStep(kind, reward, discount, then),
    )


@pytest.mark.parametrize(
    "overrides",
    [[], ["agent.reward_scale=5", "agent.gradient_clipping=0.01", "agent.target_period=2"]],
)
def test_updates_equal_those_of_the_stock_agent(overrides):
    overrides = [*overrides, "agent.tau=0.3", "agent.gamma=0.9", "agent.initial_temperature=0.5"]
    ours, stock = make_agent(*overrides), make_agent(*overrides)
    weights = tf.linspace(0.5, 1.5, 16)
    for seed in range(3):
        info = ours.train(make_batch(seed), weights).extra
        expected = SacAgent._train(stock, make_batch(seed), weights).extra
        assert float(info.critic_loss) == pytest.approx(float(expected.critic_loss), rel=1e-4)
        assert float(info.actor_loss) == pytest.approx(float(expected.actor_loss), rel=1e-4)
        # The stock agent measures the entropy again after the actor's step, so only nearly.
        assert float(info.alpha_loss) == pytest.approx(float(expected.alpha_loss), rel=1e-2)
    for mine, theirs in zip(ours.trainable_variables, stock.trainable_variables, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-6)


def test_targets_start_as_copies_and_follow_every_period():
    agent = make_agent("agent.target_period=2", "agent.tau=0.25", "agent.learning_rate=0.1")
    critic, target = (
        agent._critic_network_2.variables[0],
        agent._target_critic_network_2.variables[0],
    )
    start = critic.numpy()
    assert not np.array_equal(start, agent._critic_network_1.variables[0])
    agent.train(make_batch(0))
    np.testing.assert_array_equal(target, start)
    agent.train(make_batch(1))
    np.testing.assert_allclose(target, 0.75 * start + 0.25 * critic.numpy(), atol=1e-6)


def test_the_squashed_normal_equals_the_transformed_distribution():
    loc, log_scale = tf.constant([[0.3, -1.0], [0.0, 0.5]]), tf.constant([[-1.0, 0], [-0.5, -2]])
    oracle = tfp.bijectors.Tanh()(tfp.distributions.MultivariateNormalDiag(loc, tf.exp(log_scale)))
    ours = SquashedNormal(loc, log_scale)
    action, log_density = ours.draw(tf.random.Generator.from_seed(0))
    np.testing.assert_allclose(log_density, oracle.log_prob(action), rtol=1e-4)
    np.testing.assert_allclose(ours.log_prob(action), oracle.log_prob(action), rtol=1e-4)
    raw = np.arctanh(ours.sample(20_000, seed=tf.constant([1, 2])))
    np.testing.assert_allclose(raw.mean(0), loc, atol=0.03)
    np.testing.assert_allclose(raw.std(0), np.exp(log_scale), rtol=0.03)
