import numpy as np
import pytest
import tensorflow as tf
from agent_runs import run_of
from shortcuts import LEAN, Untraced, train_unsaved
from support import collect, fitted, minibatches, rows
from tf_agents.agents.ppo.ppo_clip_agent import PPOClipAgent

from rlhydra.buffers import samplers
from rlhydra.building.agent import acting_variables
from rlhydra.config.composition import compose_config
from rlhydra.engine.source_run import SourceRun

RAW = ["agent.normalize_observations=false", "agent.normalize_rewards=false"]


class Rollout:
    """An agent, its buffer and a worker, with one rollout collected."""

    def __init__(self, *overrides, steps=25, envs=2):
        settings = [*fitted("ppo"), "agent.batch_size=null", f"train.num_envs={envs}", *overrides]
        trainee = Untraced(*settings, "allow=[unreplayable_env]")  # Counter counts its episodes
        self.model, self.agent, self.worker = trainee.model, trainee.agent, trainee.worker()
        self.buffer = self.model._buffer
        self.shape = steps, envs
        self.collect(0)

    def collect(self, iteration):
        weights = [variable.numpy() for variable in acting_variables(self.agent)]
        self.segments = collect(self.worker, self.shape[0], iteration, self.shape[1], weights)
        self.model.add(self.segments)
        everything = self.buffer.read(np.arange(len(self.buffer))[None])
        [(self.experience, self.weights)] = minibatches(self.buffer, everything)

    def value(self, observations):
        return self.agent.critics[0](tf.constant(observations, tf.float32))[0].numpy()


@pytest.mark.parametrize("terminates", [False, True])
def test_returns_bootstrap_at_a_time_limit_and_not_at_a_termination(terminates):
    env = [
        "env.id=toy_envs:Counter-v0",
        "env.kwargs.length=2",
        f"env.kwargs.terminates={terminates}",
    ]
    rollout = Rollout(*env, *RAW, "agent.gamma=0.5", "agent.gae_lambda=1", steps=3, envs=1)
    final, cut = rollout.value([[0, 2], [1, 1]])
    assert abs(final) > 0.01
    final *= not terminates
    expected = [1.5 + 0.25 * final, 1 + 0.5 * final, 1 + 0.5 * cut]
    np.testing.assert_allclose(rollout.experience.action_step.info["return"], expected, rtol=1e-5)


def test_advantages_equal_the_recursion_with_rewards_scaled_by_the_running_return():
    rollout = Rollout("env.kwargs.length=7", "agent.gamma=0.9", "agent.gae_lambda=0.8")
    earlier = rollout.segments
    rollout.collect(1)
    so_far = []
    for parts in zip(earlier, rollout.segments, strict=True):
        for part in parts:
            for reward, first in zip(part.reward, part.first, strict=True):
                so_far.append(reward + (0 if first else 0.9 * so_far[-1]))
    expected = []
    for part in reversed(rollout.segments):
        values, next_values = (
            rollout.value(part.observation[0]),
            rollout.value(part.next_observation[0]),
        )
        later = 0
        for t in reversed(range(len(part))):
            surprise = (
                part.reward[t] / np.std(so_far)
                + 0.9 * next_values[t] * ~part.terminated[t]
                - values[t]
            )
            later = surprise + 0.72 * later * ~(part.terminated[t] | part.truncated[t])
            expected.insert(0, later)
    standard = (expected - np.mean(expected)) / np.std(expected)
    np.testing.assert_allclose(
        rollout.experience.action_step.info["advantage"], standard, atol=1e-4
    )


@pytest.mark.parametrize(
    "overrides",
    [[], ["env.id=toy_envs:DriftByChoice-v0"], ["agent.recurrent=true", "agent.sequence_length=6"]],
)
def test_the_ratio_is_one_before_the_first_update_of_every_rollout(overrides):
    rollout = Rollout(
        *overrides, "env.kwargs.centre=5", "agent.learning_rate=0.01", "agent.initial_log_std=1"
    )
    for iteration in (1, 2):
        assert np.abs(rollout.experience.action_step.action).max() > 1  # as sampled, not as clipped
        first, second = (
            rollout.agent.train(rollout.experience, rollout.weights).extra for _ in range(2)
        )
        assert abs(first.approximate_kl) < 1e-7 and second.approximate_kl > 1e-5
        rollout.model.end_iteration(0, 1)
        rollout.collect(iteration)


@pytest.mark.parametrize("env", ["Drift", "DriftByChoice"])
def test_the_loss_equals_that_of_the_stock_agent(env):
    rollout = Rollout(
        f"env.id=toy_envs:{env}-v0", "agent.entropy_weight=0.1", "agent.learning_rate=0.05"
    )
    agent, experience, weights = rollout.agent, rollout.experience, tf.linspace(0.5, 1.5, 50)
    for _ in range(5):
        agent.train(experience)
    now, (action, _, info), _ = experience
    policy = agent.actor(now.observation)[0]
    stock = PPOClipAgent(
        agent.time_step_spec,
        agent.action_spec,
        actor_net=agent.actor,
        value_net=agent.critics[0],
        importance_ratio_clipping=0.2,
        entropy_regularization=0.1,
    )
    actor_loss = stock.policy_gradient_loss(
        now, action, info["log_prob"], info["advantage"], policy, weights
    )
    critic_loss = 0.5 * np.mean((rollout.value(now.observation) - info["return"]) ** 2 * weights)
    entropy_loss = stock.entropy_regularization_loss(now, policy.entropy(), weights)
    ours = agent.train(experience, weights)
    assert ours.extra.clip_fraction > 0
    assert float(ours.extra.actor_loss) == pytest.approx(float(actor_loss), rel=1e-4)
    assert float(ours.loss) == pytest.approx(
        float(actor_loss + critic_loss + entropy_loss), rel=1e-4
    )


def test_an_epoch_uses_every_step_once_in_minibatches_of_nearly_equal_size():
    buffer = Rollout("agent.batch_size=16", "buffer.epochs=3").buffer
    places = samplers.epochs(np.random.default_rng(0), 50, 3, 16)
    assert sorted((places >= 0).sum(1)) == [12] * 6 + [13] * 6
    epochs = [epoch[epoch >= 0].tolist() for epoch in places.reshape(3, -1)]
    assert all(sorted(epoch) == list(range(50)) for epoch in epochs) and epochs[0] != epochs[1]
    [arrays] = buffer.sample(0, np.random.default_rng(0))
    weights = arrays["weights"][0]
    np.testing.assert_allclose(weights, (places[0] >= 0) * 16 / 13, rtol=1e-6)


def test_a_checkpoint_holds_the_statistics_of_observations_near_1000():
    moments = SourceRun(str(run_of("ppo").path), "latest").statistics.observations
    assert moments.count == 600 and np.allclose(moments.mean, 1000, atol=2)
    assert 0.1 < min(moments.variance) < 5


def test_rewards_are_scaled_by_the_returns_that_a_bonus_makes():
    env = ("env.id=toy_envs:Counter-v0", "env.kwargs.length=3")
    rollout = Rollout(*env, "agent._target_=own_code.Bonus", "agent.gamma=0.5", steps=3, envs=1)
    bonus = 0.01 * np.arange(1, 4)
    returns = [0.01, 0.02 + 0.005, 0.03 + 0.0125]
    found = rollout.experience.next_time_step.reward
    np.testing.assert_allclose(found, bonus / np.sqrt(np.var(returns) + 1e-8), rtol=1e-5)


def test_a_dict_from_preprocess_sequence_joins_the_agents_own_extras():
    plain, mine = Rollout(), Rollout("agent._target_=own_code.Preprocessing")
    extras = dict(mine.experience.action_step.info)
    np.testing.assert_array_equal(extras.pop("link"), 2 * mine.experience.action_step.action)
    np.testing.assert_equal(*tf.nest.map_structure(np.array, [extras, plain.experience[1].info]))
    assert float(mine.agent.train(mine.experience).loss) == float(
        plain.agent.train(plain.experience).loss
    )


def test_the_learning_rate_falls_linearly():
    rates = [row["agent/learning_rate"] for row in rows(run_of("ppo"))]
    np.testing.assert_allclose(rates, 3e-4 * np.arange(6, 0, -1) / 6, rtol=1e-4)


def test_the_episodic_recipe_makes_25_updates_on_30_whole_episodes():
    assert compose_config(["experiment=ppo_episodic"]).env.id == "HalfCheetah-v5"
    shorter = ["env.kwargs.max_episode_steps=10", "train.env_steps=500", "logging.every=1", *LEAN]
    run = train_unsaved(
        base=["experiment=ppo_episodic", "compute=inprocess", "run_dir=run", *shorter]
    )
    assert [(row["env_steps"], row["updates"]) for row in rows(run)] == [(300, 25), (600, 50)]
