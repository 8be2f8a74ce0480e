import re
import signal

import pytest
from shortcuts import train_unsaved
from support import NUMPY, cli, fitted, replayed_return, result, rows, status, tiny, train, unbroken
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from undrawn import undrawn
from warm_start import exit_code

from rlhydra.errors import CallbackError, ConfigError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory

COUNTING = "callbacks.mine._target_=own_code.Counting"
IN_NUMPY = (*NUMPY, "callbacks.mine._target_=own_code.CountingInNumpy")


def test_its_numbers_are_written_and_its_changes_reach_the_saved_policy():
    run = train(COUNTING)
    assert [row["iterations"] for row in rows(run)] == [5, 10, 15, 20, 25, 30]
    board = EventAccumulator(str(run.tensorboard)).Reload()
    assert [event.value for event in board.Scalars("iterations")] == [5, 10, 15, 20, 25, 30]
    assert result(run)[0] != result(unbroken())[0]
    assert cli("export", run.path, "--out=out") == 0
    assert replayed_return(run, "out") == pytest.approx(replayed_return(run), rel=1e-6)


def test_its_state_and_its_changes_are_the_same_after_a_kill_and_with_a_worker_process():
    arguments = tiny(*IN_NUMPY, "checkpoint.every_seconds=0")
    assert exit_code(*arguments, KILL_AT="340") == -signal.SIGKILL
    assert result(train(*IN_NUMPY, "compute=local")) == result(unbroken(*IN_NUMPY))


@pytest.mark.parametrize(("hook", "step"), [("row", 200), ("iteration", 160)])
@undrawn
def test_it_finishes_the_run_with_an_evaluation_and_for_good(hook, step):
    settings = [*IN_NUMPY, f"callbacks.mine.stop_at={step}", f"callbacks.mine.stop_in={hook}"]
    train(*settings)
    run = train(*settings, "train.env_steps=900")
    assert [(row["env_steps"], "eval/return" in row) for row in rows(run)] == [
        (100, False),
        (step, True),
    ]
    assert [status(run.path)[0][key] for key in ("status", "note")] == ["finished", "enough"]
    assert cli("report", run.path) == 0


def test_it_serves_an_offline_run():
    run = train_unsaved(*fitted("bc"), COUNTING, "callbacks.mine.stop_at=200")
    assert [(row["updates"], row["iterations"]) for row in rows(run)] == [(100, 1), (200, 2)]


def test_one_that_raises_fails_the_run_by_name_and_the_last_checkpoint_is_kept(monkeypatch):
    settings = [*IN_NUMPY, "callbacks.mine.fault=raise", "train.steps_per_iteration=100"]
    with pytest.raises(CallbackError, match=r"(?s)callbacks.mine failed in on_row.*my mistake"):
        train(*settings, "checkpoint.every_seconds=0")
    run = RunDirectory("run")
    assert (
        "own_code.py" in run.manifest().error and len(Checkpoints(run.checkpoints).folders()) == 2
    )
    monkeypatch.setenv("MENDED", "1")
    assert [row["iterations"] for row in rows(train(*settings))] == [1, 2, 3, 4, 5, 6]
    assert "Resuming at step 200" in run.learner_log.read_text()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("not_a_number", "not 'ratio': nan"),
        ("change", "changed eval/return"),
        ("state", "its state"),
    ],
)
def test_what_it_may_not_do_is_named(fault, message):
    with pytest.raises(CallbackError, match=re.escape(message)):
        train(*IN_NUMPY, f"callbacks.mine.fault={fault}", "train.env_steps=300")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "callbacks.a._target_=own_code.Misspelt",
            "on_rows would never be called; did you mean on_row",
        ),
        ("callbacks.a._target_=toy_envs.Counter", "is no subclass of rlhydra.Callback"),
        ("callbacks.a._target_=own_code.Countin", "callbacks.a._target_: own_code defines no"),
        ("callbacks.a.stop_at=1", "callbacks.a._target_: needs a value"),
        (f"{COUNTING} callbacks.mine.stopat=1", "did you mean callbacks.mine.stop_at?"),
        (f"{COUNTING} callbacks.mine.stop_at=x", "callbacks.mine.stop_at='x': expected int"),
    ],
)
def test_a_faulty_one_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        train(*NUMPY, *overrides.split())
