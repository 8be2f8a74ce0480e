"""Action masks, and actions of several parts."""

import types

import gymnasium
import numpy as np
import pytest
import tallying_agent
import tensorflow as tf
from careless_runs import env, masked_run, warnings_of
from scipy import special, stats
from shortcuts import Untraced
from support import NUMPY, RECURRENT, cli, fitted, make_agent, make_env, train

import rlhydra
from rlhydra.envs.actions import from_gymnasium
from rlhydra.errors import ConfigError, WorkerError

QUICK = {
    "ppo": (*fitted("ppo"), "agent.learning_rate=1e-2", "agent.gamma=0", "train.env_steps=1000"),
    "dqn": (*fitted("dqn"), "agent.learning_rate=1e-2", "agent.gamma=0.3", "agent.target_period=9"),
}


def exported_return(run, kind):
    assert cli("export", run.path, f"--out={kind}", f"--format={kind}") == 0
    policy, game, total = rlhydra.load_policy(kind), make_env(run.config().env), 0
    for seed in range(5):
        observation, _ = game.reset(seed=seed)
        policy.reset()
        for _ in range(10):
            mask = {"action_mask": game.unwrapped.mask} if policy.spaces.mask_is_apart else {}
            observation, reward, *_ = game.step(policy.act(observation, **mask))
            total += reward
    return total / 5


COMPOSITE = "agent.traits.actions=[composite]"
PARTS = {"parts": [4, 3], "tupled": True}
OTHER_PATHS = ("buffer=prioritized", "buffer.n_step=2", "network.encoder._target_=own_code.flat")


# Each agent, form of mask and buffer once. A mask in either place is exported in both formats.
@pytest.mark.parametrize(
    ("name", "options", "more", "kind"),
    [
        ("ppo", {"form": "method", "parts": [4, 3]}, (), "tflite"),
        ("ppo", {"form": "observation", **PARTS}, RECURRENT, "saved_model"),
        ("dqn", {"form": "info"}, OTHER_PATHS, "saved_model"),
    ],
)
def test_a_task_that_asserts_its_mask_is_solved_and_the_exports_obey_it(name, options, more, kind):
    run = train(*QUICK[name], *env("Masked", **options), *more, "eval.every=0")
    assert run.manifest().eval_return == exported_return(run, kind) == 10
    if options["form"] == "method":
        assert cli("evaluate", "run") == cli("collect", "run", "--steps=30", "--recipe=eps3") == 0


def test_a_mask_in_the_observation_is_obeyed_by_pqn_and_by_every_tool():
    run = masked_run()
    assert run.manifest().eval_return == exported_return(run, "tflite") == 10
    assert cli("evaluate", run.path) == 0
    assert cli("collect", run.path, "--steps=30", "--recipe=eps3", "--out=data-v0") == 0


def test_a_worker_process_obeys_a_mask():
    task = (*env("Masked", form="method"), "train.env_steps=140", "compute=local")
    assert train(*NUMPY, *tallying_agent.KEYS, *task).manifest().finished


def test_the_target_and_the_entropy_count_only_what_is_allowed():
    allowed = tf.constant([[1.0, 0, 1, 0], [0, 1, 0, 0]])
    observation = {"action_mask": allowed, "observation": tf.zeros((2, 1))}
    agent = make_agent(*fitted("dqn"), *env("Masked"))
    for network, values in zip(
        (*agent.critics, *agent.target_critics), ([1, 2, 3, 4], [5, 6, 7, 8]), strict=True
    ):
        network.variables[-1].assign(values)
    batch = types.SimpleNamespace(next_observation=observation, reward=0, discount=1)
    np.testing.assert_allclose(agent.td_target(batch), 0.99 * np.array([7, 6]))
    policy = make_agent(*fitted("ppo"), *env("Masked")).actor.at(observation)
    np.testing.assert_allclose(policy.entropy(), [np.log(2), 0], atol=1e-6)


def test_warm_up_draws_evenly_among_what_is_allowed():
    space = from_gymnasium(gymnasium.spaces.MultiDiscrete([3, 2], start=[5, 0]))
    allowed = np.tile([True, False, True, False, True], (4000, 1))
    actions = space.to_env(space.sample(np.random.default_rng(0), 4000, allowed))
    values, counts = np.unique(actions, axis=0, return_counts=True)
    assert values.tolist() == [[5, 1], [7, 1]] and counts.min() > 1900


def test_a_step_with_nothing_allowed_is_named():
    task = env("Masked", **PARTS, stuck_at=3)
    with pytest.raises(WorkerError, match="at step 3 of an episode allows nothing in part 1"):
        train(*NUMPY, *tallying_agent.KEYS, *task, COMPOSITE, "env.replayable=false")


def test_the_density_and_entropy_of_a_mixed_action_are_those_of_its_parts():
    agent = make_agent(*fitted("ppo"), *env("Mixed"), "agent.initial_log_std=-1")
    outputs = np.random.default_rng(0).normal(size=13)  # choice, dials, flags and number: 3+5+4+1
    [bias] = [v for v in agent.actor.variables if v.shape == [13]]
    bias.assign(outputs)
    policy = agent.actor.output_for(tf.zeros((1, 11)))
    mean, *logits = np.split(outputs, [1, 4, 6, 9, 11])
    chances, chosen = list(map(special.softmax, logits)), [2, 0, 1, 1, 0]
    normal = stats.norm(mean[0], np.exp(-1))
    density = normal.logpdf(0.3) + sum(np.log(p[c]) for p, c in zip(chances, chosen, strict=True))
    assert float(policy.log_prob([[0.3, *chosen]])[0]) == pytest.approx(density, rel=1e-5)
    assert float(policy.entropy()[0]) == pytest.approx(
        normal.entropy() + sum(map(stats.entropy, chances))
    )
    drawn = policy.sample(4000, seed=[0, 1]).numpy()[:, 0]
    np.testing.assert_allclose(np.bincount(drawn[:, 3].astype(int)) / 4000, chances[2], atol=0.03)


@pytest.mark.parametrize(
    ("parts", "steps", "kinds"),
    [
        ("[number,choice,flags,dials]", 5000, ["saved_model", "tflite"]),
        ("[flags]", 1000, ["tflite"]),
    ],
)
def test_ppo_learns_an_action_of_several_parts_and_exports_it(parts, steps, kinds):
    settings = (f"train.env_steps={steps}", "agent.hidden=[32]", "agent.batch_size=50")
    quick = (*QUICK["ppo"], "agent.initial_log_std=-1", "eval.every=0", "logging.every=1000")
    run = train(*quick, *env("Mixed", parts=parts), *settings)
    assert run.manifest().eval_return > 9.5
    assert min(exported_return(run, kind) for kind in kinds) > 9.5


def test_a_dict_of_boxes_is_continuous_and_other_parts_name_the_agents_that_take_them():
    assert Untraced(*env("Mixed", parts="[number]")).learn(1)["updates"] == 1
    with pytest.raises(ConfigError, match=r"composite actions .* these agents can: ppo$"):
        warnings_of(*fitted("dqn"), *env("Mixed"))
