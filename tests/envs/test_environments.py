"""The user's own environments: where they come from, their spaces, curricula and metrics."""

import re
import signal

import numpy as np
import psutil
import pytest
import tallying_agent
from support import (
    NUMPY,
    collect,
    configure,
    fitted,
    in_background,
    make_agent,
    make_worker,
    replayed_return,
    rows,
    tiny,
    train,
    unbroken,
    wait_until,
)

from rlhydra.engine.components import build_buffer
from rlhydra.envs.batch import RowByRow
from rlhydra.envs.curriculum import levels_at
from rlhydra.envs.probe import probe
from rlhydra.errors import ConfigError, WorkerError
from rlhydra.runs.directory import RunDirectory
from rlhydra.workers.play import Decision, Trace, play

TIME_LIMIT = "{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:15}"
WRAPPED = "env.wrappers=[{_target_:gymnasium.Wrapper}," + TIME_LIMIT + "]"
LEVELLED = ["env.id=toy_envs:Levelled-v0", WRAPPED, "env.info_metrics.level=last", "eval.every=100"]
LEVELS = "env.curriculum.level={values:[1,2,3],at:[0,200,400]}"


@pytest.mark.parametrize("agent", [(), fitted("ppo")], ids=["sac", "ppo"])
def test_a_nested_observation_of_every_kind_trains_and_deploys(agent):
    run = unbroken(*agent, "env.id=toy_envs:Nested-v0", "train.env_steps=120")
    assert replayed_return(run) == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_an_image_is_stored_once_and_as_bytes(tmp_path):
    settings = ["env.id=toy_envs:Pixels-v0"]
    config = configure(*settings)
    buffer = build_buffer(config, probe(config), make_agent(*settings))
    worker = make_worker(*NUMPY, *settings)
    for iteration in range(10):
        buffer.add(collect(worker, 5, iteration, envs=2))
    buffer.save(tmp_path)
    assert (
        100 < sum(path.stat().st_size for path in tmp_path.glob("pages/a/*")) / (84 * 84 * 4) < 103
    )
    [batch] = buffer.sample(1, np.random.default_rng(0))
    assert batch["observation0"].dtype == np.uint8


def test_a_tf_agents_environment_is_seeded_under_its_wrappers_and_keeps_its_kind_of_ending():
    settings = ["env.id=null", "env._target_=py_envs.limited_walk", "train.num_envs=1"]
    settings += ["env.curriculum.goal={values:[2,99],at:[0,2]}"]
    first, again, other = (
        collect(make_worker(*NUMPY, *settings, f"seed={s}"), 7)[0] for s in (0, 0, 1)
    )
    assert first.terminated.tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert first.truncated.tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert (
        first.observation[0].tolist()
        == again.observation[0].tolist()
        != other.observation[0].tolist()
    )


def test_keys_beside_a_target_are_its_arguments():
    config = configure("env.id=null", "env._target_=toy_envs.Counter", "+env.length=7")
    assert config.env.kwargs == {"length": 7}


def test_a_level_reaches_the_inner_environment_of_every_worker_also_after_a_resume(monkeypatch):
    settings = [*LEVELLED, LEVELS, "compute.workers=2"]
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", "98:self-SIGUSR2")  # at step 200, inside an episode of level 1
        train(*NUMPY, *settings, exit_code=128 + signal.SIGUSR2)
    run = train(*NUMPY, *settings)
    assert "could not be replayed" not in run.learner_log.read_text()
    assert [row["curriculum/level"] for row in rows(run)] == [1, 2, 2, 3, 3, 3]
    # Both workers begin an episode every 30 steps of the run, so at 210 and 420.
    assert [row["train/level"] for row in rows(run)] == [1, 1, 7 / 4, 2, 8 / 3, 3]
    assert [row["eval/level"] for row in rows(run)] == [3] * 6


def test_evaluation_may_follow_the_curriculum_and_a_hook_comes_before_attributes():
    run = train(
        *NUMPY, *LEVELLED, LEVELS, "env.id=toy_envs:Hooked-v0", "eval.follow_curriculum=true"
    )
    assert [row["eval/level"] for row in rows(run)] == [-1, -2, -2, -3, -3, -3]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ("[1,10]", "[None, 1, 4, 7, 10]"),
        ("[0,5]", "[None, 0, 2, 3, 5]"),
        ("[0,1.5]", "[None, 0.0, 0.5, 1.0, 1.5]"),
    ],
)
def test_a_range_is_even_and_integers_stay_integers(bounds, expected):
    curriculum = configure(f"env.curriculum.x={{range:{bounds},at:[10,20,30,1e2]}}").env.curriculum
    assert repr([levels_at(curriculum, step).get("x") for step in (9, 10, 29, 30, 500)]) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "env.curriculum.levl={values:[1],at:[0]}",
            "env.curriculum.levl: Drift and its wrappers have neither",
        ),
        (
            "env.curriculum.x={values:[1,2],at:[5]}",
            "env.curriculum.x: has 2 values but 1 step counts",
        ),
        (
            "env.curriculum.x={values:[1,2],at:[5,5]}",
            "env.curriculum.x.at: needs step counts that rise",
        ),
        ("env.curriculum.x={value:[1],at:[0]}", "env.curriculum.x.value: no such key"),
        ("env.curriculum.x=3", "env.curriculum.x: expected object"),
        ("env.id=toy_envs:Wordy-v0", "no agent can observe Text"),
        ("env.id=CartPole-v1", "these agents can: dqn, ppo, pqn"),
        ("buffer=rollout", "agent=sac needs one that is off_policy"),
        ("env._target_=toy_envs.Drift", "both name an environment"),
    ],
)
def test_what_cannot_work_is_refused_by_name(override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        probe(configure(override))


@pytest.mark.parametrize(("how", "expected"), [("last", 3), ("mean", 2), ("sum", 6), ("max", 3)])
def test_info_values_are_summed_up_over_each_episode(how, expected):
    worker = make_worker(
        *NUMPY, "env.id=toy_envs:Counter-v0", "train.num_envs=1", f"env.info_metrics.step={how}"
    )
    collect(worker, 3)
    assert worker._training.summary(0) == {
        "return": 3,
        "episode_length": 3,
        "step": expected,
    }


def test_an_info_key_that_never_comes_is_an_error():
    with pytest.raises(WorkerError, match=r"env\.info_metrics\.sucess: no info"):
        train(*NUMPY, "env.info_metrics.sucess=last")


def test_a_worker_with_large_observations_waits_for_a_paused_learner_at_level_memory():
    settings = [
        *NUMPY,
        *tallying_agent.KEYS,
        "env.id=toy_envs:PixelsByChoice-v0",
        "compute=local",
        "buffer.capacity=1000",
        "eval.every=0",
    ]
    with in_background(
        *tiny(*settings, "train.warmup_steps=1e7", "train.env_steps=2e7")
    ) as process:
        run = RunDirectory("run")
        wait_until(lambda: run.exists() and run.manifest().env_steps >= 1000)
        [worker] = (
            p for p in psutil.Process(process.pid).children() if "worker" in " ".join(p.cmdline())
        )
        process.send_signal(signal.SIGSTOP)
        sizes = []
        wait_until(lambda: sizes.append(worker.memory_info().rss) or len(sizes) == 20)
        process.send_signal(signal.SIGCONT)
        steps = run.manifest().env_steps
        wait_until(lambda: run.manifest().env_steps > steps + 100)
    assert max(sizes[5:]) - sizes[5] < 5e6  # one block is 1.1 MB


class Lockstep(RowByRow):
    """Rows that are no instances: one array counts every row's steps, as a vector simulator's."""

    def open(self, rows):
        super().open(rows)
        self.counts = np.zeros((rows, 2))

    def _reset(self, row, seed, levels):
        self.counts[row] = seed, 0
        return self.counts[row]

    def _step(self, rows, env_actions):
        self.counts[rows, 1] += 1
        return [(count, 1, False, count[1] == count[0], {}) for count in self.counts[rows]]


def test_the_play_loop_serves_a_batch_that_has_no_instances():
    config = configure("env.id=toy_envs:Counter-v0")
    envs, trace = Lockstep(config, probe(config), evaluation=True), Trace(1)
    envs.open(2)
    for row, length in enumerate((2, 5)):
        envs.begin(row, length, {})
    play(envs, lambda *_: Decision(np.zeros((2, 1)), np.zeros((2, 1)), [], {}), [], trace=trace)
    assert [envs.summary(row)["return"] for row in (0, 1)] == [2, 5]
    assert trace.segments()[0].next_observation[0].tolist() == [[2, 1], [2, 2]]
