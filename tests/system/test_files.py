import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import configure

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import MetricsFile, read_rows
from rlhydra.runs.provenance import provenance
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import current_folder, replacing_folder


def test_runs_started_in_the_same_second_get_distinct_directories(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "day/second")
    config = configure("run_dir=null", "env.id='../up:A-v0'")
    with ThreadPoolExecutor(8) as pool:
        paths = {run.path for run in pool.map(RunDirectory.for_config, [config] * 8)}
    assert len(paths) == 8
    assert {path.parent for path in paths} == {Path("outputs/day").absolute()}


def test_a_folder_with_someone_elses_files_is_not_overwritten():
    Path("config.yaml").write_text("mine")
    with pytest.raises(RunDirectoryError, match=r"holds config\.yaml"):
        RunDirectory(".").check_accepts(configure())


def test_a_folder_keeps_its_old_content_wherever_replacing_it_fails(monkeypatch):
    path = Path("policy")
    with replacing_folder(path) as folder:
        (folder / "weights").write_text("old")
    with pytest.raises(OSError, match="full"), replacing_folder(path) as folder:
        raise OSError("disk full")
    assert [entry.name for entry in Path().iterdir()] == ["policy"]

    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda old, new: 1 / 0 if new == path else rename(old, new))
    with pytest.raises(ZeroDivisionError), replacing_folder(path) as folder:
        (folder / "weights").write_text("new")
    assert (current_folder(path) / "weights").read_text() == "old"


def test_metrics_are_strict_json_and_a_shortened_file_is_noticed():
    path = Path("metrics.jsonl")
    metrics = MetricsFile(path, 0)
    metrics.write({"env_steps": 1})
    with pytest.raises(ValueError, match="JSON"):
        metrics.write({"env_steps": float("nan")})
    size = metrics.sync()
    metrics.close()
    with pytest.raises(RunDirectoryError, match="the checkpoint counts on"):
        MetricsFile(path, size + 1)
    path.write_bytes(path.read_bytes() + b'{"env_st')
    assert read_rows(path) == [{"env_steps": 1}]


def test_arrays_travel_but_objects_do_not():
    arrays = [np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.array(True), np.zeros((0, 2))]
    for sent, received in zip(arrays, from_bytes(to_bytes(arrays), list[np.ndarray]), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
    with pytest.raises(TypeError):
        to_bytes(np.array([print]))


def test_the_users_commit_is_recorded(tmp_path):
    script = (
        "git init -q; git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty"
    )
    head = subprocess.check_output(f"{script}; git rev-parse HEAD", shell=True, text=True)
    assert provenance(tmp_path)["git_commit"] == head.strip()
