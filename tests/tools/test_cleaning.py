"""`clean` keeps what is still needed, and neither it nor a checkpoint minds a troubled disk."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import NUMPY, cli, command, configure, isolated, result, tiny, train, unbroken

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.checkpoints import Checkpoints, replay_in
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import describe_sweep
from rlhydra.system import pages
from rlhydra.tools import cleaning

LONGER = "train.env_steps=1200"


@pytest.fixture
def run():
    return RunDirectory(shutil.copytree(unbroken(*NUMPY).path, "all/run"))


def keeps_replay(run, *options):
    assert cli("clean", "all", *options) == 0
    return bool(replay_in(Checkpoints(run.checkpoints).newest()))


def queued(path, *overrides):
    with (run := RunDirectory(path)).lock.held():
        run.prepare(configure(*overrides))
    return run


def test_replay_stays_until_a_run_in_another_folder_has_taken_it(run, capsys):
    taker = queued("elsewhere/taker", "init.run=all/run", "init.replay=true")
    assert keeps_replay(run) and f"{taker.path} has yet to take" in capsys.readouterr().out
    shutil.copytree(run.checkpoints, taker.checkpoints)
    assert not keeps_replay(run)


def test_replay_goes_if_its_taker_was_deleted_or_wants_only_weights(run):
    shutil.rmtree(queued("gone", "init.run=all/run", "init.replay=true").path)
    queued("weights", "init.run=all/run")
    assert not keeps_replay(run)


def test_replay_stays_for_a_run_that_was_queued_while_clean_asked(run):
    assert [plan.why_kept for plan in cleaning.plan_cleaning(run.path)] == [None]
    queued("taker", "init.run=all/run", "init.replay=true")
    with pytest.raises(RunDirectoryError, match="has yet to take"):
        cleaning.clean(run)


def test_replay_stays_until_a_search_has_ended(run):
    Path("search/experiment").mkdir(parents=True)
    describe_sweep(Path("search"), kind="search")
    run.note_taker(Path("search"))
    assert keeps_replay(run)
    Path("search/experiment/best.yaml").touch()
    assert not keeps_replay(run)


def test_a_run_that_never_had_replay_is_left_as_it_is(run):
    with Checkpoints(run.checkpoints).writing() as folder:
        (folder / "weights").touch()
    Checkpoints(run.checkpoints).prune(kept=1)
    assert cleaning.plan_cleaning(run.path) == []


def test_a_paused_run_keeps_its_replay_unless_forced(run):
    text = run.config_file.read_text().replace("stop_at: null", "stop_at: 600")
    run.config_file.write_text(text.replace("env_steps: 600", "env_steps: 2000"))
    assert keeps_replay(run)
    assert not keeps_replay(run, "--force")


def test_an_extension_that_met_a_full_disk_outlasts_clean_and_is_resumed(run, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunDirectoryError, match="disk is full"):
        patch.setattr(Checkpoints, "writing", full)
        train(*NUMPY, LONGER, "run_dir=all/run")
    assert result(run) == result(unbroken(*NUMPY)) and keeps_replay(run)
    assert cli("resume", run.path) == 0
    assert result(run) == result(unbroken(*NUMPY, LONGER)) and not keeps_replay(run)


def test_clean_frees_a_disk_that_has_no_byte_left(run):
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=4m none disk && cp -r all/run disk/ || exit
        cat /dev/zero >disk/filler; "$@"; code=$?; cp -r disk/run cleaned; exit $code"""
    prefix = [*isolated("--mount"), "sh", "-c", script, "sh"]
    done = command("clean", "disk/run", module="rlhydra", prefix=prefix)
    assert "No space left" in done.stderr and done.returncode == 0, done.stdout + done.stderr
    cleaned = RunDirectory("cleaned")
    assert cleaned.manifest().cleaned and not replay_in(Checkpoints(cleaned.checkpoints).newest())


def test_a_clean_that_could_write_nothing_is_finished_by_the_next(run, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        patch.setattr(type(run.manifest()), "write", full)
        assert cli("clean", "all") == 1
    with pytest.raises(RunDirectoryError, match="damaged"):  # so it cannot go on without replay
        Checkpoints(run.checkpoints).newest()
    assert not keeps_replay(run) and run.manifest().cleaned


def test_stray_files_damage_no_checkpoint_but_a_changed_or_missing_file_does(run):
    checkpoints = Checkpoints(run.checkpoints)
    [folder] = checkpoints.folders()
    (folder / "notes.txt").write_text("the good one")
    assert checkpoints.newest() == folder
    (run.checkpoints / "2024").write_text("a file")
    assert checkpoints.newest() == folder
    for damage in (lambda path: path.write_bytes(b"other"), Path.unlink):
        damage(folder / "replay.bin")
        with pytest.raises(RunDirectoryError, match="damaged"):
            checkpoints.newest()


def test_stray_files_among_the_pages_of_replay_are_not_loaded():
    saved, loaded = (pages.PagedArray(2_000_000, (), np.float32) for _ in range(2))
    saved.values[:] = np.arange(2_000_000)
    Path("saved").mkdir()
    pages.save_arrays(Path("saved/small.bin"), {"reward": (saved, 2_000_000)}, None)
    page = next(Path("saved/pages").glob("*/reward.0.*"))
    for copy in Path("saved/pages").iterdir():
        (copy / "reward.txt").write_text("notes")
        (copy / f"{page.name}.bak").write_bytes(b"\xff" * 64)
    pages.load_arrays(Path("saved/small.bin"), {"reward": (loaded, 2_000_000)})
    assert np.array_equal(loaded.values, np.arange(2_000_000))


@pytest.mark.parametrize("folder", ["run", "run/policy"])
def test_a_folder_that_turns_read_only_in_mid_run_is_named(folder):
    Path("freezing.py").write_text(
        "import os, rlhydra\n"
        "class Freeze(rlhydra.Callback):\n"
        "    def on_iteration(self, run):\n"
        f"        os.makedirs('{folder}', exist_ok=True); os.chmod('{folder}', 0o555)\n"
    )
    # Root may write anywhere, unless it gives that right up.
    prefix = [*isolated("--mount"), "setpriv", "--bounding-set=-dac_override"]
    done = command(*tiny(*NUMPY, "callbacks.freeze._target_=freezing.Freeze"), prefix=prefix)
    Path(folder).chmod(0o755)
    told = done.stderr + (RunDirectory("run").manifest().error or "")
    assert done.returncode == 1 and f"{Path(folder).absolute()}/" in done.stderr
    assert "/proc/self" not in told and "Permission denied" in told
