"""PQN's returns, loss and optimiser, against values worked out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from shortcuts import agent_for
from support import fitted, make_batch
from tf_agents.trajectories import StepType

from rlhydra.agents.training import adam
from rlhydra.backend.optimizers import RAdam


def q_values(agent, observation):
    kernel, bias, gain, shift, last_kernel, last_bias = agent.critics[0].get_weights()
    hidden = np.array(observation) @ kernel + bias
    hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    return np.maximum(hidden * gain + shift, 0) @ last_kernel + last_bias


def test_returns_follow_the_rollout_until_an_episode_or_a_stream_ends():
    agent = agent_for(*fitted("pqn"), "agent.gamma=0.9", "agent.q_lambda=0.7")
    now, chosen, then = rollout = make_batch(0, discrete=True)
    last, discount = np.isin(range(16), [4, 9, 15]), np.float32(np.arange(16) != 4)
    kinds = tf.where(last, StepType.LAST, StepType.MID)
    then = then._replace(step_type=kinds, discount=tf.constant(discount))
    best, returns = q_values(agent, then.observation).max(1), np.zeros(16)
    for t in reversed(range(16)):
        ahead = best[t] if last[t] else 0.7 * returns[t + 1] + 0.3 * best[t]
        returns[t] = then.reward[t] + 0.9 * discount[t] * ahead
    batch = agent.preprocess_sequence(rollout._replace(next_time_step=then))
    np.testing.assert_allclose(batch.action_step.info["return"], returns, atol=1e-5)
    errors = q_values(agent, now.observation)[range(16), chosen.action] - returns
    assert float(agent.train(batch).loss) == pytest.approx(0.5 * np.mean(errors**2), rel=1e-4)


def test_epsilon_falls_over_its_share_of_the_budget():
    agent = agent_for(*fitted("pqn"), "agent.epsilon_end=0.2", "agent.epsilon_share=0.25")
    for progress, epsilon in ((0, 1), (125, 0.6), (900, 0.2)):
        agent.set_progress(progress, 1000)
        assert float(agent.collect_policy.epsilon) == pytest.approx(epsilon)


def test_convolutions_have_layer_norm_unless_it_is_turned_off():
    for more, count in (((), 4), (("network.layer_norm=false",), 0)):
        [critic] = agent_for(
            "agent=pqn", "train.warmup_steps=0", "env=catch", "env.id=null", *more
        ).critics
        kinds = [type(layer).__name__ for layer in critic.submodules]
        assert kinds.count("LayerNormalization") == count


@pytest.mark.parametrize("sparse", [False, True])
def test_radam_is_momentum_at_first_and_then_rectified_adam(sparse):
    variable, optimizer = tf.Variable(tf.zeros(3)), adam(0.1, RAdam, epsilon=1e-8)
    expected, mean, square = np.zeros((3, 3))
    for t, gradient in enumerate(np.random.default_rng(0).normal(size=(12, 3)), 1):
        given = tf.constant(gradient, tf.float32)
        given = tf.IndexedSlices(given[::-1], tf.constant([2, 1, 0])) if sparse else given
        optimizer.apply_gradients([(given, variable)])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step, length = mean / (1 - 0.9**t), 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        if t > 5:
            rectifier = np.sqrt((length - 4) * (length - 2) * 1999 / (1995 * 1997 * length))
            step *= rectifier / np.sqrt(square / (1 - 0.999**t))
        expected -= 0.1 * step
        np.testing.assert_allclose(variable, expected, atol=1e-5)
