"""Whole runs in this process: what they count, log and save."""

import gc
import math
import sys

import numpy as np
import pytest
import tensorflow as tf
import toy_envs
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from shortcuts import LEAN, train_unsaved
from support import (
    NUMPY,
    collect,
    configure,
    make_agent,
    make_worker,
    replayed_return,
    rows,
    tiny,
    train,
    unbroken,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tf_agents.policies import policy_loader
from tf_agents.trajectories import restart

import rlhydra
from rlhydra.building.agent import acting_variables
from rlhydra.config.budget import Budget
from rlhydra.config.composition import compose_config
from rlhydra.envs.probe import probe
from rlhydra.errors import ConfigError, RunDirectoryError, WorkerError
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.workers.messages import Collect, Evaluate
from rlhydra.workers.worker import Worker


@pytest.mark.parametrize(
    ("overrides", "least"),
    [
        ("agent=sac env=pendulum train.env_steps=4000", -300),
        ("agent=ppo env=recall agent.recurrent=true", 0.9),
        ("agent=dqn env=catch", 0.7),
    ],
)
def test_it_learns(overrides, least):
    run = train_unsaved(base=[*overrides.split(), "compute=inprocess", "run_dir=run", *LEAN])
    assert run.manifest().eval_return > least


def test_a_finished_run_holds_what_the_contract_names():
    run = unbroken()
    names = {path.name for path in run.path.glob("[!.]*")}
    assert names == {
        "config.yaml",
        "run.json",
        "metrics.jsonl",
        "observed.msgpack",
        "tensorboard",
        "checkpoints",
        "code",
        "policy",
        "logs",
    }
    manifest, last = run.manifest(), rows(run)[-1]
    assert (manifest.env_steps, manifest.updates, manifest.error) == (600, 500, None)
    assert manifest.eval_return == last["eval/return"]
    assert manifest.inputs.code[0].packages["tensorflow"] == tf.__version__
    speeds = ["env_steps", "updates", "collect_steps", "eval_steps"]
    expected = {"train/return", "train/episode_length", "loss/critic", "speed/learner_wait_share"}
    assert expected | {f"speed/{name}_per_second" for name in speeds} <= last.keys()

    board = EventAccumulator(str(run.tensorboard)).Reload()
    shown = [(event.step, event.value) for event in board.Scalars("eval/return")]
    logged = [
        (r["env_steps"], np.float32(r["eval/return"])) for r in rows(run) if "eval/return" in r
    ]
    assert shown == logged
    assert b"agent.gamma" in b"".join(board.PluginTagToContent("hparams").values())


def test_schedules_fire_on_crossing_and_the_budget_is_rounded_up_to_the_environments():
    run = train(
        *NUMPY,
        "train.num_envs=3",
        "train.env_steps=400",
        "train.steps_per_iteration=70",
        "train.updates_per_step=0.1",
        "eval.every=200",
    )
    # Blocks end at 72, 102 (the warm-up), 174, 246, 318, 390 and 402.
    assert [(r["env_steps"], r["updates"], "eval/return" in r) for r in rows(run)] == [
        (102, 0, False),
        (246, 14, True),
        (318, 21, False),
        (402, 30, True),
    ]


@given(st.integers(1, 400), st.integers(0, 100), st.integers(1, 9), st.integers(1, 60))
def test_blocks_add_up_to_the_budget(learning, warmup, num_envs, per_iteration):
    steps = {"env_steps": warmup + learning, "warmup_steps": warmup, "num_envs": num_envs}
    budget = Budget(replace(configure().train, **steps, steps_per_iteration=per_iteration))
    marks = [0]
    while steps := budget.next_count_per_env(marks[-1]):
        marks.append(marks[-1] + steps * num_envs)
    assert marks[-1] == math.ceil((warmup + learning) / num_envs) * num_envs
    assert math.ceil(warmup / num_envs) * num_envs in marks


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_collection_uses_the_weights_of_lag_iterations_ago(lag, monkeypatch):
    sent, serve = {}, Worker.serve

    def spy(worker, order):
        if isinstance(order, Collect):
            sent[order.iteration] = order.weights[0].tobytes()
        else:  # evaluation follows every iteration, with its newest weights
            sent["after", max(k for k in sent if isinstance(k, int))] = order.weights[0].tobytes()
        return serve(worker, order)

    monkeypatch.setattr(Worker, "serve", spy)
    train(
        *NUMPY,
        f"train.policy_lag={lag}",
        "train.warmup_steps=0",
        "train.env_steps=100",
        "eval.every=1",
    )
    assert sent[4] == sent["after", 3 - lag] != sent["after", 4 - lag]


@pytest.mark.parametrize("name", ["latest", "best"])
def test_a_saved_policy_earns_the_logged_return_on_raw_observations(name):
    run = unbroken()
    logged = [row["eval/return"] for row in rows(run) if "eval/return" in row]
    expected = logged[-1] if name == "latest" else max(logged)
    assert replayed_return(run, run.policy / name) == pytest.approx(expected, rel=1e-5)

    observation = np.float32([0.5, -1])
    action = policy_loader.load(str(run.policy / name)).action(restart(observation)).action
    np.testing.assert_allclose(
        action, rlhydra.load_policy(run.policy / name).act(observation), atol=1e-6
    )


def test_loading_what_is_no_policy_says_so(tmp_path):
    with pytest.raises(RunDirectoryError, match="neither a saved policy nor a run"):
        rlhydra.load_policy(tmp_path)


def initial_weights():
    return [variable.numpy() for variable in acting_variables(make_agent())]


def test_saturated_actions_reach_the_bounds_and_never_pass_them():
    worker, weights = make_worker(), [100 * value for value in initial_weights()]
    actions = collect(worker, 200, envs=2, weights=weights)[0].action  # Drift asserts its bounds
    sent = probe(configure()).action.to_env(actions)
    np.testing.assert_array_equal([sent.min(0), sent.max(0)], np.float32([[-0.2, 0], [0.2, 10]]))


def test_no_two_environments_share_a_stream_with_each_other_or_with_evaluation():
    weights, training, evaluation, first_actions = [np.zeros((2, 2)), np.zeros(1)], [], [], set()
    for seed in range(10):
        worker = make_worker(*NUMPY, f"seed={seed}", "train.num_envs=4", "env.kwargs.length=1")
        toy_envs.Drift.seeds = training
        first_actions |= {s.action[0].tobytes() for s in collect(worker, 2, envs=4)}
        toy_envs.Drift.seeds = evaluation
        worker.serve(Evaluate([0, 1, 2], 0, weights))
        toy_envs.Drift.seeds = []
    assert (len(first_actions), len(set(training)), len(set(evaluation))) == (40, 80, 30)
    assert not set(training) & set(evaluation)


def test_evaluation_does_not_favour_short_episodes():
    settings = ("eval.episodes=10", "eval.num_envs=2", "eval.every=0", "allow=[unreplayable_env]")
    run = train(*NUMPY, "env.id=toy_envs:ShortOrLong-v0", "agent.learning_rate=1e-6", *settings)
    assert [row["eval/return"] for row in rows(run) if "eval/return" in row] == [50.5]


def test_an_evaluation_episode_without_an_end_fails_instead_of_hanging():
    endless = ("env.id=toy_envs:Counter-v0", "env.kwargs.length=0", "allow=[unreplayable_env]")
    with pytest.raises(WorkerError, match=r"outlasted eval\.max_episode_steps=50"):
        train(*NUMPY, *endless, "eval.max_episode_steps=50")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=Pendulm-v1"], "env.id=Pendulm-v1: Environment `Pendulm` doesn't exist"),
        (["env.id=nowhere:A-v0"], "no module 'nowhere'"),
        (["env.kwargs.lenght=3"], "env.kwargs.lenght: "),
        (["env.eval_kwargs.lenght=3"], "env.eval_kwargs.lenght: "),
        (["env.id=CartPole-v1"], "agent=sac cannot serve the discrete actions"),
        (["env.wrappers=[{_target_:no.Wrapper}]"], "env.wrappers[0]: no module 'no'"),
    ],
)
def test_an_unusable_environment_is_refused_before_anything_is_written(
    overrides, message, tmp_path
):
    with pytest.raises(ConfigError) as raised:
        run_here(compose_config(tiny(*overrides)))
    assert message in str(raised.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["halfcheetah", "hopper", "walker2d", "ant", "humanoid"])
def test_the_mujoco_environments_step_without_littering(name, tmp_path):
    config = compose_config([f"env={name}"])
    [segment] = collect(Worker(config, probe(config), 0, lambda: None), 5)
    assert len(segment) == 5
    assert list(tmp_path.iterdir()) == []


def test_gradients_are_summed_in_a_fixed_order():
    @tf.function
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(x) + tf.cos(x) + tf.exp(x)
        return tape.gradient(y, x)

    graph = gradient.get_concrete_function(tf.TensorSpec([4])).graph
    assert "AddN" not in {operation.type for operation in graph.get_operations()}
    np.testing.assert_allclose(gradient(tf.zeros(4)), 2)


def test_collecting_and_reading_tensors_leave_no_memory_behind():
    overrides = ("train.num_envs=1", "train.warmup_steps=0", "train.collect_in_numpy=false")
    worker, variables = make_worker(*overrides), acting_variables(make_agent(*overrides))

    def blocks_after(iteration):
        collect(worker, 400, iteration, weights=[variable.numpy() for variable in variables])
        gc.collect()
        return sys.getallocatedblocks()

    blocks_after(0)  # traces
    before = blocks_after(1)
    assert blocks_after(2) - before < 500  # TensorFlow alone leaks four a step
