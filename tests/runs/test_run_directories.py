"""No command loses a result, and one damaged run blocks no other."""

import errno
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from forked import forked
from support import (
    NUMPY,
    OWN_ENV,
    cli,
    command,
    fitted,
    in_background,
    isolated,
    result,
    rows,
    states,
    status,
    succeeds,
    tiny,
    tiny_sweep,
    train,
    unbroken,
    wait_until,
)

from rlhydra.errors import ConfigError, RunDirectoryError, WorkerError
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import describe_sweep, launch_lock

LONGER = "train.env_steps=1200"
FREEZES = {"FAULT": "205:self-SIGSTOP-once"}
SLOW_TO_START = """
import sys, time, toy_envs
from rlhydra.runs.directory import RunDirectory
class Own(toy_envs.Drift):
    def __init__(self):
        while "background" in sys.argv[0] and RunDirectory(sys.argv[1]).cancellation() is None:
            time.sleep(0.05)
        super().__init__()
"""


def copy_to(path, agent=NUMPY):
    return RunDirectory(shutil.copytree(unbroken(*agent).path, path))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def frozen(learner):
    """Waits for it or its worker to stop, and returns that process."""
    first = psutil.Process(learner.pid)
    [found] = wait_until(
        lambda: [p for p in (first, *first.children()) if p.status() == psutil.STATUS_STOPPED]
    )
    return found


def sweep_of_copies(count, path="sweep", agent=NUMPY):
    runs = [copy_to(f"{path}/env=gym,seed={seed}", agent) for seed in range(count)]
    for seed, run in enumerate(runs):
        run.config_file.write_text(
            run.config_file.read_text().replace("seed: 0", f"seed: {seed}", 1)
        )
    describe_sweep(Path(path), kind="grid", arguments=[], runs=[run.path.name for run in runs])
    return runs


def test_a_run_without_its_checkpoints_is_not_extended():
    shutil.rmtree(copy_to("run").checkpoints)
    before = contents("run")
    with pytest.raises(RunDirectoryError, match="from step 600, since its checkpoints are gone"):
        train(*NUMPY, LONGER)
    assert contents("run") == before


def test_a_failed_extension_leaves_the_finished_result_and_goes_on_when_repeated(
    monkeypatch, capsys
):
    run = copy_to("run")
    kept = contents(run.policy) | contents(run.checkpoints)
    with monkeypatch.context() as patch, pytest.raises(WorkerError):
        patch.setenv("FAULT", "205:raise")
        train(*NUMPY, LONGER, "checkpoint.every_seconds=0")
    assert result(run) == result(unbroken(*NUMPY)) == result(train(*NUMPY))
    assert contents(run.policy) | contents(run.checkpoints) == kept
    [found] = status("run")
    assert found["status"] == "finished" and "extension to 1,200 failed" in found["error"]

    capsys.readouterr()
    assert result(train(*NUMPY, LONGER)) == result(unbroken(*NUMPY, LONGER))
    assert int(capsys.readouterr().out.partition("Resuming at step ")[2].split()[0]) > 900
    assert run.manifest().error is None and not list(run.path.glob(".[ef]*"))


def test_a_refused_command_leaves_its_sweep_as_it_was():
    sweep_of_copies(1)
    with launch_lock(Path("sweep")).held():
        before = contents("sweep")
        done = forked(*tiny_sweep(*NUMPY, "seed=0,1"))
        assert done.returncode == 1 and "in use" in done.stderr
        assert contents("sweep") == before


def test_damaged_runs_are_listed_with_the_cause_and_the_others_go_on(capsys):
    truncated, deleted, jobless, _ = sweep_of_copies(4)
    truncated.manifest_file.write_text(truncated.manifest_file.read_text()[:50])
    deleted.manifest_file.unlink()
    jobless.job_file.touch()
    with jobless.changing() as manifest:
        manifest.status = "running"
    found = status("sweep")
    assert [run["status"] for run in found] == ["unreadable", "unreadable", "dead", "finished"]
    assert all("run.json" in run["error"] for run in found[:2]) and "job.json" in found[2]["note"]

    before = contents(truncated.path) | contents(deleted.path)
    assert cli("resume", "sweep") == 1
    assert capsys.readouterr().out.count("Left out: ") == 2
    assert states("sweep")[2:] == ["finished"] * 2
    done = forked(*tiny_sweep(*NUMPY, "seed=range(4)"))
    assert done.returncode == 1 and done.stdout.count("Left out: ") == 2
    assert contents(truncated.path) | contents(deleted.path) == before
    assert cli("cancel", "sweep") == 0


def test_status_lists_a_folder_of_runs_and_sweeps_and_keeps_its_fields():
    copy_to("all/alone")
    sweep_of_copies(2, "all/monday/sweep")
    found = status("all")
    assert [run["name"] for run in found] == [
        "alone",
        *(f"monday/sweep/env=gym,seed={n}" for n in "01"),
    ]
    fields = "name path status alive env_steps progress budget updates eval_return train_return"
    assert list(found[0])[:13] == [*fields.split(), "job_id", "error", "note"]


def test_status_shows_the_speed_and_the_time_left_and_watches_to_the_end(monkeypatch, capsys):
    run = copy_to("run")
    with run.lock.held():
        with run.changing() as manifest:
            manifest.status, manifest.budget, manifest.speed = "running", 9600, 100.0
        assert cli("status", "run") == 0
        assert " 100/s  0:01:30" in capsys.readouterr().out
        monkeypatch.setattr("time.sleep", lambda _: run.record_failure("the end"))
        monkeypatch.setattr(type(run.lock), "is_held", lambda *_: run.manifest().under_way)
        assert cli("status", "run", "--watch") == 0
    assert "1 failed" in capsys.readouterr().out
    assert (
        unbroken(*NUMPY).manifest().speed
        == rows(unbroken(*NUMPY))[-1]["speed/env_steps_per_second"]
    )


def test_a_stale_file_handle_is_read_again(monkeypatch):
    run, read, failures = copy_to("run"), Path.read_bytes, [errno.ESTALE] * 2

    def flaky(path):
        if path.name == "run.json" and failures:
            raise OSError(failures.pop(), "Stale file handle")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert states(run.path) == ["finished"] and not failures


def test_a_run_that_is_cancelled_while_it_starts_stays_stopped():
    run = RunDirectory("sweep/agent=td3,env=gym,seed=0")
    Path("own_env.py").write_text(SLOW_TO_START)
    with in_background(*tiny_sweep(*NUMPY, *OWN_ENV)) as sweep:
        wait_until(run.console_log.exists)
        assert cli("cancel", run.path) == 0
        assert sweep.wait(60) == 1
    assert (run.manifest().status, run.manifest().progress) == ("interrupted", 0)


@pytest.mark.parametrize(("hangs_up", "state"), [(True, "interrupted"), (False, "finished")])
def test_a_closed_terminal_fails_no_run(hangs_up, state):
    ours, theirs = pty.openpty()
    prefix = ["setsid", "--ctty"] if hangs_up else ["setsid"]
    line = [*prefix, sys.executable, "-m", "rlhydra.train", *tiny(*NUMPY)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(line, **streams, env=os.environ | FREEZES | {"TERM": "xterm"}) as learner:
        os.close(theirs)
        process = frozen(learner)
        assert b"Training" in os.read(ours, 4096)
        os.close(ours)
        process.resume()
        assert learner.wait(100) == hangs_up * (128 + signal.SIGHUP)
    assert states("run") == [state]


def test_a_run_needs_no_standard_streams():
    line = ["sh", "-c", '"$@" >&- 2>&-', "sh", sys.executable, "-m", "rlhydra.train", *tiny(*NUMPY)]
    assert subprocess.call(line) == 0
    assert result(RunDirectory("run")) == result(unbroken(*NUMPY))


def test_a_users_agent_is_resumed_from_another_folder(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("mine.py").write_text("import numpy_agent\nclass Mine(numpy_agent.NumpyAgent): pass")
    words = tiny(*NUMPY, "agent._target_=mine.Mine")
    assert forked(*words, FAULT="205:self-SIGTERM").returncode == 128 + signal.SIGTERM
    monkeypatch.chdir("..")
    assert "1 finished" in succeeds("resume", "project/run", module="rlhydra")


@pytest.mark.parametrize("placement", ["compute=inprocess", "compute=local"])
def test_a_live_run_that_is_renamed_saves_under_its_new_name(placement):
    run = RunDirectory("run")
    arguments = tiny(*NUMPY, placement, "checkpoint.every_seconds=0")
    with in_background(*arguments, **FREEZES) as learner:
        process = frozen(learner)
        run.path.rename("renamed")
        process.resume()
        assert learner.wait(100) == 0
    assert result(RunDirectory("renamed")) == result(unbroken(*NUMPY)) and not run.path.exists()


@pytest.mark.parametrize("name", ["resume", "cancel"])
def test_a_read_only_folder_is_refused_in_a_line(name):
    with copy_to("run").changing() as manifest:
        manifest.interrupt()
    mount = ["sh", "-c", 'mount --bind -o ro run run && "$@"', "sh"]
    done = command(name, "run", module="rlhydra", prefix=[*isolated("--mount"), *mount])
    assert done.returncode == 1 and done.stderr.endswith("Read-only file system\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "settings",
    [
        ("buffer.capacity=100", "buffer.n_step=3", "agent.normalize_rewards=true"),
        (*fitted("ppo"), "agent.batch_size=8"),
        ("buffer=reverb",),
    ],
    ids=["replay", "rollout", "reverb"],
)
def test_more_workers_on_a_resume_bring_more_environments_and_a_warning(settings):
    base = [text for text in tiny(*settings) if not text.startswith("train.num_envs")]
    base += ["train.num_envs=${compute.workers}", "eval.episodes=1", "logging.tensorboard=false"]
    train(base=[*base, "train.env_steps=200"])
    base += ["compute.workers=3", "train.env_steps=301"]
    run = train(base=base)
    assert run.manifest().finished and 301 <= run.manifest().env_steps < 307
    assert "the result will differ" in run.manifest().warnings[0]
    with pytest.raises(ConfigError, match=r"train.num_envs: 3 -> 9"):
        train(base=[*base, "train.num_envs=9"])


def test_a_run_that_failed_at_step_0_takes_the_corrected_command(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(WorkerError):
        patch.setenv("FAULT", "5:raise")
        train(*NUMPY, "agent.tau=0.5")
    assert result(train(*NUMPY)) == result(unbroken(*NUMPY))


def test_clean_says_what_it_removes_and_keeps_results_policies_and_weights(capsys):
    run, unfinished = sweep_of_copies(2, agent=())
    with unfinished.changing() as manifest:
        manifest.interrupt()
    before = contents("sweep")
    assert cli("clean", "sweep", "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "checkpoints/000001/replay.bin" in printed and "it is interrupted" in printed
    assert contents("sweep") == before

    assert cli("clean", "sweep") == 0
    assert list(Path("sweep").rglob("replay.bin")) == [
        Path("sweep/env=gym,seed=1/checkpoints/000001/replay.bin")
    ]
    assert result(run) == result(unbroken()) and Checkpoints(run.checkpoints).newest()
    assert cli("evaluate", run.path, "--episodes=1") == 0
    source = f"init.run='{run.path}'"
    assert (
        train(source, "train.env_steps=120").manifest().inputs.source.weights_sha256
        == result(run)[0]
    )
    with pytest.raises(ConfigError, match="rlhydra clean has removed"):
        train(source, "init.replay=true", "run_dir=other")
    with pytest.raises(RunDirectoryError, match="rlhydra clean has removed"):
        train(LONGER, f"run_dir='{run.path}'")


def test_clean_asks_on_a_terminal():
    run = copy_to("run")
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    printed = subprocess.check_output(
        [sys.executable, "-m", "rlhydra", "clean", "run"], stdin=theirs
    )
    assert printed.endswith(b"[y/N] ") and not run.manifest().cleaned
