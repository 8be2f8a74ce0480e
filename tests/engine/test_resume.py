"""Runs in this process that are stopped or damaged, and taken up again."""

import json
import shutil
import signal

import pytest
from agent_runs import MARKED, RUNS, run_of
from shortcuts import train_unsaved
from support import NUMPY, make_agent, modification_times, result, rows, train, unbroken
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlhydra.building.agent import weights_sha256
from rlhydra.errors import ConfigError, DivergedError, RunDirectoryError, WorkerError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory

DQN = ("agent=dqn", "env.id=toy_envs:DriftByChoice-v0", "agent.epsilon_start=0.1")  # traced soonest
DQN += ("train.updates_per_step=1",)


def interrupt(monkeypatch, fault, *overrides, name="SIGUSR2"):
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", fault.format(f"self-{name}"))
        run = train_unsaved(MARKED, *overrides, exit_code=128 + signal.Signals[name])
    assert run.manifest().status == "interrupted"
    return run


@pytest.mark.parametrize(
    ("name", "fault", "step"),
    [
        ("SIGUSR2", "25:{}", 60),
        ("SIGTERM", "205:{}", 420),
        ("SIGINT", "5:{}@evaluation", 300),
    ],
)
def test_a_stop_signal_saves_at_that_step_and_changes_nothing(
    name, fault, step, monkeypatch, capsys
):
    assert interrupt(monkeypatch, fault, *NUMPY, name=name).manifest().env_steps == step
    run = train(*NUMPY, MARKED)
    assert f"Resuming at step {step}\n" in capsys.readouterr().out
    assert result(run) == result(unbroken(*NUMPY))


def test_pending_n_step_rewards_a_wrapped_ring_and_old_weights_survive(monkeypatch):
    settings = ("buffer.n_step=3", "buffer.capacity=150", "train.policy_lag=2", "compute.workers=2")
    settings += (*DQN, "agent.learning_rate=0.03")  # so that older weights act differently
    interrupt(monkeypatch, "205:{}", *settings)
    assert result(train_unsaved(MARKED, *settings)) == result(
        train_unsaved(*settings, "run_dir=whole")
    )


def test_a_run_on_the_reverb_buffer_resumes(monkeypatch):
    interrupt(monkeypatch, "205:{}", *DQN, "buffer=reverb")
    run = train_unsaved(MARKED, *DQN, "buffer=reverb")
    assert [(row["env_steps"], row["updates"]) for row in rows(run)] == [
        (step, step - 100) for step in range(100, 700, 100)
    ]


def test_another_seed_gives_other_weights():
    assert result(train(*NUMPY, "seed=1"))[0] != result(unbroken(*NUMPY))[0]
    assert weights_sha256(make_agent("seed=1")) != weights_sha256(make_agent())


def test_a_larger_budget_goes_on_as_if_it_had_been_there_from_the_start():
    train(*NUMPY, "train.env_steps=300")
    assert result(train(*NUMPY)) == result(unbroken(*NUMPY))


@pytest.fixture
def copy():
    return RunDirectory(shutil.copytree(unbroken(*NUMPY).path, "run"))


def test_a_finished_run_is_left_untouched_also_by_a_changed_config(copy):
    before = modification_times(copy.path)
    train(*NUMPY)
    with pytest.raises(ConfigError, match=r"agent.gamma: 0.99 -> 0.9\n"):
        train(*NUMPY, "agent.gamma=0.9")
    assert modification_times(copy.path) == before


@pytest.mark.parametrize("damage", [(lambda data: data[:-9]), lambda data: b"\xff" + data[1:]])
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(damage, monkeypatch, capsys):
    settings = (*NUMPY, "logging.tensorboard=true")
    interrupt(monkeypatch, "105:{}", *settings)
    run = interrupt(monkeypatch, "150:{}", *settings)
    replay = run.checkpoints / "000002" / "replay.bin"
    replay.write_bytes(damage(replay.read_bytes()))
    before = modification_times(run.path)
    assert Checkpoints(run.checkpoints).newest().name == "000001"
    assert modification_times(run.path) == before  # a reader leaves it where it is
    capsys.readouterr()
    train(*settings, MARKED)
    assert "000002 is damaged; going back to 000001" in capsys.readouterr().out
    assert result(run) == result(unbroken(*NUMPY))
    shown = EventAccumulator(str(run.tensorboard)).Reload().Scalars("train/return")
    assert [event.step for event in shown] == [
        r["env_steps"] for r in rows(run) if "train/return" in r
    ]


def test_a_run_with_only_damaged_checkpoints_does_not_start_again(copy):
    for folder in Checkpoints(copy.checkpoints).folders():
        (folder / "agent.msgpack").unlink()
    with pytest.raises(RunDirectoryError, match=r"Every checkpoint .* is damaged"):
        train(*NUMPY, "train.env_steps=700")
    assert rows(copy) == rows(unbroken(*NUMPY))


def test_a_later_format_is_refused(copy):
    copy.manifest_file.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(RunDirectoryError, match="has format 99"):
        train(*NUMPY)


@pytest.mark.parametrize("setting", ["env.kwargs.seeded=false", ("env.replayable=false")])
def test_an_episode_that_cannot_be_replayed_starts_anew_and_is_logged_once(setting, monkeypatch):
    settings = (*NUMPY, setting, "allow=[unreplayable_env]")
    interrupt(monkeypatch, "105:{}", *settings)
    interrupt(monkeypatch, "105:{}", *settings)
    run = train(MARKED, *settings)
    assert run.learner_log.read_text().count("could not be replayed") == 1
    assert run.manifest().env_steps == 600


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r'(?s)toy_envs.py", line .*ZeroDivisionError: the simulator broke'),
        ("nan-observation", "observation holds NaN"),
        ("nan-reward", "the reward at step .* is nan"),
        ("wrong-shape", r"observation has shape \(3,\), but its space says \(2,\)"),
    ],
)
def test_a_faulty_environment_fails_the_run_and_loses_nothing(fault, message, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(WorkerError, match=message) as raised:
        patch.setenv("FAULT", f"205:{fault}")
        train(*NUMPY, MARKED)
    manifest = RunDirectory("run").manifest()
    assert (manifest.status, manifest.error) == ("failed", str(raised.value))
    assert (RunDirectory("run").checkpoints / "000001").exists()


def test_a_loss_that_overflows_stops_the_run_and_keeps_the_last_good_checkpoint(monkeypatch):
    run = interrupt(monkeypatch, "105:{}")
    monkeypatch.setenv("FAULT", "50:huge-reward")
    with pytest.raises(DivergedError, match="loss/critic"):
        train_unsaved(MARKED)
    monkeypatch.delenv("FAULT")
    assert [folder.name for folder in Checkpoints(run.checkpoints).folders()] == ["000001"]
    assert result(train_unsaved(MARKED)) == result(unbroken())


def test_a_run_that_stops_short_of_its_budget_goes_on_to_the_unbroken_runs_weights():
    """Of an agent whose learning rate falls to 0 at the budget."""
    manifest = train_unsaved(*RUNS["ppo"], "train.stop_at=250").manifest()
    assert manifest.finished and manifest.env_steps == 300
    assert result(train_unsaved(*RUNS["ppo"])) == result(run_of("ppo"))
