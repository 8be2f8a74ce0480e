"""A NaN is named where it arises, and plain Python can stop there."""

import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, fitted, modification_times, rows, tiny, train

from rlhydra.errors import ConfigError, NotFiniteError
from rlhydra.launchers.requested_config import requested_config
from rlhydra.launchers.single import launch_one
from rlhydra.runs.directory import RunDirectory

COMPILERS = ["graph", "xla"]


def failure(capsys, *overrides):
    """The error, and the arguments of the command that was printed."""
    with pytest.raises(NotFiniteError) as caught:
        train(*overrides)
    [line] = re.findall("python -m rlhydra.train (.*)", capsys.readouterr().out)
    return str(caught.value), shlex.split(line)


def debugged(capsys, arguments):
    """Its error and what it printed, once it is seen to have changed nothing in the run."""
    before = modification_times("run")
    with pytest.raises(NotFiniteError) as caught:
        launch_one(requested_config(arguments))
    assert modification_times("run") == before
    printed = capsys.readouterr().out
    assert "To stop at" not in printed
    return str(caught.value), printed


def poisoned(what, at):
    return "agent._target_=planted.PoisonedSac", f"+agent.what={what}", f"+agent.at={at}"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("what", "cause", "operation"),
    [
        (
            "loss",
            "the loss of actor (loss/actor) turned NaN or infinite.",
            r"Log, at \S*planted.py",
        ),
        (
            "gradient",
            "the gradient of critic turned NaN or infinite, though its loss was finite.",
            r"the gradient of Sqrt, at \S*planted.py",
        ),
    ],
)
def test_a_nan_in_an_update_is_named_and_the_command_stops_there(
    compiler, what, cause, operation, capsys
):
    saving = "checkpoint.every_seconds=0.001" if compiler == "graph" else "seed=0"
    error, command = failure(capsys, *poisoned(what, 133), f"train.compiler={compiler}", saving)
    assert error == f"At update 133, with 240 steps collected, {cause}"
    again, printed = debugged(capsys, command)
    assert again.startswith(error) and re.search(operation, again)
    assert set(re.findall(r"eager in update (\d+)", printed)) == {"133"}
    assert ("Resuming at step 220" in printed) == (compiler == "graph")
    assert cli("diagnose", "run") == 0
    assert f"It failed: {error}" in (said := capsys.readouterr().out) and command[-1] in said


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("what", "name"), [("sensor", "observation['sensor']"), ("reward", "the reward")]
)
def test_a_nan_from_the_environment_is_named_and_the_command_stops_there(
    compiler, what, name, capsys
):
    task = "env.id=planted:Poisoned-v0", f"env.kwargs.what={what}"
    error, command = failure(capsys, *task, f"train.compiler={compiler}", "eval.every=0")
    # Each of the two environments has made 3 * 37 + 12 steps.
    assert error.startswith(f"At step 246 of the run, in environment 1, {name} ")
    assert "at step 12 of an episode" in error
    assert debugged(capsys, command)[0] == error


def test_a_nan_before_the_first_row_still_leads_to_that_run(capsys):
    error, command = failure(capsys, *poisoned("loss", 1), "logging.every=1000")
    assert RunDirectory("run").manifest().failed_at_once
    assert debugged(capsys, command)[0].startswith(error)


def test_on_a_terminal_the_debugger_stands_in_the_update(capsys):
    _, command = failure(capsys, *poisoned("gradient", 5), "compute=local")
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "rlhydra.train", *command]
    os.write(ours, b"where\nquit\n")
    done = subprocess.run(line, stdin=theirs, capture_output=True, text=True)
    os.close(ours), os.close(theirs)
    assert done.returncode == 1 and "(Pdb)" in done.stdout and "fit_critics()" in done.stdout
    assert not Path("run/.debug").exists()


def test_eager_updates_see_values_in_every_kind_of_method(capsys, monkeypatch):
    stops = []
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: stops.append(sys._getframe(1).f_locals["name"])
    )
    small = "train.env_steps=100", "buffer.epochs=1", "agent.batch_size=50"
    train(*fitted("ppo"), *small, "agent._target_=planted.Inspected", "train.compiler=eager")
    assert stops == ["rewards", "advantages", "actor_losses", "actor_losses"]
    printed = capsys.readouterr().out
    assert "rewards (100,)\nadvantages (100,)\nactor_losses (50,)\n" in printed


@pytest.mark.parametrize(
    "agent",
    [
        ("agent=td3", "buffer=prioritized", "intrinsic=rnd", "train.updates_per_step=0.1"),
        (*fitted("pqn"), "buffer.epochs=1"),
    ],
)
def test_eager_updates_are_the_graphs_and_resume_exactly(agent):
    short = *agent, "train.env_steps=200", "train.steps_per_iteration=50"
    graph, eager = (
        train(*short, f"train.compiler={x}", f"run_dir={x}") for x in ("graph", "eager")
    )
    names = [name for name in rows(graph)[-1] if name.startswith(("loss", "gradient", "weight"))]
    ours, theirs = ([rows(run)[-1][name] for name in names] for run in (eager, graph))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    train(*short, "train.compiler=eager", "train.stop_at=150")
    resumed = train(*short, "train.compiler=eager")
    assert resumed.manifest().weights_sha256 == eager.manifest().weights_sha256


def test_eager_updates_refuse_what_needs_a_graph():
    with pytest.raises(ConfigError, match="bfloat16 needs a graph"):
        requested_config(tiny("train.compiler=eager", "train.precision=bfloat16"))
