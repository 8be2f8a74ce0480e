"""What a command may replace, and who may read what it writes."""

import json
import os
import re
import shutil
import stat
from pathlib import Path
from unittest import mock

import pytest
from forked import forked
from support import NUMPY, cli, tiny_sweep, unbroken
from undrawn import undrawn

from rlhydra.errors import ConfigError
from rlhydra.system import outputs

FILMED = (
    "env.id=toy_envs:Filmed-v0",
    "env.kwargs.length=5",
    "train.env_steps=120",
    "eval.episodes=1",
)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write(**files):
    outputs.write_files(Path("out"), files, "--out", series="report")


def test_our_files_are_replaced_and_stale_ones_go_unless_they_were_edited():
    write(a=b"1", stale=b"1", edited=b"1")
    Path("out/edited").write_text("mine")
    outputs.write_files(Path("out"), {"video": b"1"}, "--video")
    write(a=b"2")
    found = {path.name: content for path, content in contents("out").items()}
    assert found.pop(outputs.LEDGER) and found == {"a": b"2", "edited": b"mine", "video": b"1"}


@pytest.mark.parametrize("how", ["edited", "theirs", "link", "folder", "lost ledger"])
def test_nothing_is_written_if_one_file_is_not_ours(how):
    write(a=b"1", **({} if how == "theirs" else {"b": b"1"}))
    if how in ("edited", "theirs"):
        Path("out/b").write_text("2")
    elif how == "lost ledger":
        Path("out", outputs.LEDGER).write_text("{")
    else:
        Path("out/b").rename("elsewhere")
        Path("out/b").symlink_to("../elsewhere") if how == "link" else Path("out/b").mkdir()
    before = contents(".")
    with pytest.raises(ConfigError, match=r"--out: this would overwrite .*out/b"):
        write(a=b"3", b=b"3")
    assert contents(".") == before


@pytest.mark.parametrize("writes", range(4))
def test_files_stay_ours_wherever_a_command_dies(writes):
    write(a=b"1", b=b"1")
    calls = iter([*[outputs.write_bytes] * writes, mock.Mock(side_effect=KeyboardInterrupt)])
    with (
        mock.patch.object(outputs, "write_bytes", lambda *given: next(calls)(*given)),
        pytest.raises(KeyboardInterrupt),
    ):
        write(a=b"2", b=b"2")
    write(a=b"3", b=b"3")
    assert Path("out/b").read_bytes() == b"3"


def test_a_folder_that_is_filled_meanwhile_keeps_its_files_and_so_do_we():
    with pytest.raises(ConfigError, match="The result is in") as refusal:  # noqa: SIM117
        with outputs.output_folder(Path("out"), "--out") as folder:
            (folder / "ours").touch()
            Path("out").mkdir()
            Path("out/theirs").touch()
    assert os.listdir("out") == ["theirs"]  # noqa: PTH208
    assert Path(str(refusal.value).rpartition(" ")[2], "ours").exists()


@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600)],
)
def test_an_output_is_no_more_readable_than_its_source(file, folder, expected):
    Path("private").mkdir(folder)
    (source := Path("private/source")).touch(file)
    outputs.write_files(Path("out"), {"a": b""}, "--out", [source])
    assert mode("out/a") == expected
    outputs.write_files(Path("out"), {"a": b"again"}, "--out")
    assert mode("out/a") == expected


@undrawn
def test_a_report_leaves_the_users_paper_alone(capsys):
    Path("paper").mkdir()
    for name in ("summary.tex", "figure.yaml"):
        Path("paper", name).write_text("mine")
    before = contents("paper")
    assert cli("report", unbroken(*NUMPY).path, "--out", "paper") == 2
    assert "summary.tex" in capsys.readouterr().err and contents("paper") == before


@undrawn
def test_a_report_of_the_last_release_is_kept_beside_the_new_one():
    Path("paper").mkdir()
    Path("paper/summary.tex").write_text("perhaps edited")
    Path("paper/.report-files.json").write_text(json.dumps(["summary.tex", "gone.png"]))
    assert cli("report", unbroken(*NUMPY).path, "--out", "paper") == 0
    assert Path("paper/earlier/summary.tex").read_text() == "perhaps edited"
    assert "tabular" in Path("paper/summary.tex").read_text()


def test_a_video_replaces_only_our_own():
    film = ("evaluate", unbroken(*FILMED).path, "--video", "a.gif")
    assert cli(*film) == cli(*film) == 0
    Path("a.gif").write_text("mine")
    assert cli(*film) == 2 and Path("a.gif").read_text() == "mine"


@undrawn
def test_all_that_is_made_of_a_private_run_is_private():
    shutil.copytree(unbroken(*FILMED).path, "private/run")
    Path("private").chmod(0o700)
    assert cli("report", "private/run", "--out", "out/report") == 0
    assert cli("evaluate", "private/run", "--video", "out/a.gif") == 0
    assert cli("export", "private/run", "--out", "out/export") == 0
    assert cli("collect", "private/run", "--steps", 50, "--out", "out/data-v0") == 0
    assert not [path for path in contents("out") if mode(path) & 0o077]


@pytest.mark.parametrize("name", ["sweep.json", "search.json", "job.json"])
def test_a_sweep_does_not_take_over_a_folder_with_files_of_its_names(name):
    Path("sweep").mkdir()
    Path("sweep", name).write_text('{"mine": 1}')
    done = forked(*tiny_sweep("seed=0,1"))
    assert done.returncode and re.search(f"Error: .*{name}", done.stderr)
    assert contents("sweep") == {Path("sweep", name): b'{"mine": 1}'}
