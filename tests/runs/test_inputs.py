"""What a run read: what is recorded, what stops it, and which seeds a report pools."""

import csv
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from forked import forked, forked_succeeds
from logged_data import d4rl_arrays, write_npz
from support import NUMPY, TESTS, cli, configure, fitted, result, tiny, train
from undrawn import undrawn

import rlhydra
from rlhydra.analysis.caveats import study_caveats
from rlhydra.analysis.spec import make_spec
from rlhydra.analysis.study import Study
from rlhydra.config.parsing import to_plain
from rlhydra.engine.inputs import found_data, read_inputs
from rlhydra.errors import ChangedDataError
from rlhydra.launchers.dispatch import dispatching
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.signals import StopRequest
from rlhydra.runs import data_changes
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.data_changes import DataSeen, require_same_data
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import Content, Source
from rlhydra.runs.sweep import describe_sweep
from rlhydra.system.opened_files import watching
from rlhydra.tools.differences import differences

MARKET = (*NUMPY, "env.id=null", "env._target_=market.Market", "train.env_steps=200")
LONGER = "train.env_steps=400"
MODULE = """
import json, os, subprocess
from pathlib import Path
import numpy as np
import toy_envs
{top}
class Market(toy_envs.Drift):
    def __init__(self, **unused):
        super().__init__()
        {make}
    def step(self, action):
        if self.lifetime == 80 and not toy_envs.is_probed():
            {late}
        return super().step(action)
    def reset(self, *, seed=None, options=None):
        {reset}
        return super().reset(seed=seed)
    def close(self):
        {close}
"""
READ = "self.bonus = float(np.loadtxt('prices.csv'))"


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("prices.csv", "10")
    market(make=READ)


def market(**lines):
    places = dict.fromkeys(["top", "make", "late", "reset", "close"], "pass")
    write("market.py", MODULE.format(**places | lines))
    sys.modules.pop("market", None)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def data(run):
    found = run.manifest().inputs.all_data(run.inputs_file)
    return {name: content.version for name, content in found.items()}


def seed(number, *more):
    return train(*MARKET, f"seed={number}", f"run_dir=sweep/{number}", *more)


def groups(**keys):
    study = Study(make_spec(None, {"runs": "sweep"} | keys))
    found = {g.name: [run.path.name for run in g.runs if run.counts] for g in study.first.groups}
    return found, " ".join(study_caveats(study))


def submit(*overrides, seeds=(0,)):
    """Prepared as by a sweep's command, and not started."""
    Path("sweep").mkdir()
    describe_sweep(Path("sweep"))
    configs = [configure(*overrides, f"seed={n}", f"run_dir=sweep/{n}") for n in seeds]
    (preflight := Preflight()).check(configs)
    with dispatching(Path("sweep").absolute(), StopRequest(), preflight) as dispatcher:
        return dispatcher.prepare(configs)


def copy_with(run, number, change):
    """Another seed, which has a changed record of inputs."""
    copy = RunDirectory(shutil.copytree(run.path, f"sweep/{number}"))
    write(copy.config_file, copy.config_file.read_text().replace("seed: 0", f"seed: {number}"))
    change((manifest := copy.manifest()).inputs)
    manifest.write(copy.manifest_file)
    return copy


@undrawn
def test_seeds_that_read_other_prices_are_kept_apart_unless_that_is_allowed(capsys):
    first, _ = seed(0), seed(1)
    write("prices.csv", "1000")
    last = seed(2)
    old, new = digest("10"), digest("1000")
    assert data(first) == {"./prices.csv": old}
    assert cli("report", "sweep") == 0
    assert "prices.csv. To pool them all the same, give --allow changed_data" in (
        capsys.readouterr().out
    )
    with Path("sweep/report/summary.csv").open() as file:
        rows = [(row["inputs"], row["runs"]) for row in csv.DictReader(file)]
    assert rows == [(f"prices.csv={old[:6]}", "2"), (f"prices.csv={new[:6]}", "1")]
    assert rlhydra.load_results("sweep", final=True)["inputs"].nunique() == 2
    assert len(groups(group_by=["agent"])[0]) == len(groups(allow="changed_code")[0]) == 2
    pooled, said = groups(allow="changed_data")
    assert pooled == {"numpy": ["0", "1", "2"]} and "different data for prices.csv" in said
    assert differences(first, last)["Data"] == [f"prices.csv: {old} -> {new}"]


def test_a_seed_that_is_run_again_on_other_data_is_no_duplicate():
    seed(0)
    write("prices.csv", "1000")
    seed(0, "run_dir=sweep/again")
    assert list(groups()[0].values()) == [["0"], ["again"]]


def test_seeds_with_other_code_are_kept_apart_but_not_for_comments_layout_or_packages():
    first = seed(0)
    market(
        top='"""A market."""\npass  # idle', make='self.bonus = float( np.loadtxt("prices.csv") )'
    )
    second = seed(1)

    def upgrade(record):
        record.code[0].digests["rlhydra/"] = record.code[0].packages["numpy"] = "other"

    copy_with(first, 2, upgrade)
    found, said = groups()
    assert found == {"numpy": ["0", "1", "2"]}
    assert "code for numpy" in said and "code for rlhydra/" in said and "market.py" not in said
    assert "only comments and layout" in differences(first, second)["Code"][0]
    market(make=f"{READ} + 1")
    seed(3)
    found, said = groups()
    assert list(found.values()) == [["0", "1", "2"], ["3"]] and "--allow changed_code" in said
    assert all(name.startswith("numpy, market.py=") for name in found)
    assert len(groups(allow=["changed_code"])[0]) == 1

    for run in map(RunDirectory, Path("sweep").glob("[013]")):  # as the last release wrote them
        values = json.loads(run.manifest_file.read_text())
        [code] = values.pop("inputs")["code"]
        values["stretches"][0] |= {"code": code["digests"], "snapshot": code["snapshot"]}
        write(run.manifest_file, json.dumps(values))
    assert groups()[0] == found


def test_a_dataset_or_first_weights_differ_only_under_the_same_name():
    run = train(*MARKET)

    def given(number, dataset, source, weights):
        def change(record):
            record.data["dataset"] = Content(dataset)
            record.source = Source(source, "latest", 1, weights, [], 0)

        copy = copy_with(run, number, change)
        text = copy.config_file.read_text().replace("  run: null", f"  run: {source}")
        write(copy.config_file, text)

    given(0, "d", "from/seed=0", "a")
    given(1, "d", "from/seed=1", "b")
    assert len(groups()[0]) == 1
    given(2, "e", "from/seed=2", "c")
    found = groups()[0]
    assert list(found.values()) == [["0", "1"], ["2"]] and all("dataset" in name for name in found)
    shutil.rmtree("sweep")
    given(0, "d", "from", "a")
    given(1, "d", "from", "b")
    assert list(groups()[0]) == [f"numpy, latest weights of from={one}" for one in "ab"]


def test_a_resume_stops_at_changed_data_and_loses_nothing():
    run = train(*MARKET)
    before = run.manifest_file.read_bytes()
    write("prices.csv", "20")
    with pytest.raises(ChangedDataError, match=r"^prices.csv: has changed.*allow=\[changed_data\]"):
        train(*MARKET, LONGER)
    with pytest.raises(ChangedDataError):
        Preflight().check([configure(*MARKET, LONGER)], inputs=False)
    assert run.manifest_file.read_bytes() == before
    write("prices.csv", "10")
    assert result(train(*MARKET, LONGER))[0] == result(train(*MARKET, LONGER, "run_dir=whole"))[0]
    write("prices.csv", "20")
    train(*MARKET, "train.env_steps=500", "allow=[changed_data]")
    assert data(run) == {"./prices.csv": f"{digest('10')} then {digest('20')}"}
    assert run.manifest().warnings == ["The run went on with changed data: prices.csv."]
    assert len(run.manifest().inputs.code) == 1


def test_a_running_run_saves_and_stops_before_it_learns_from_an_edited_file():
    edit = "os.path.exists('armed') and os.system('rm armed; printf 1000 > prices.csv')"
    market(reset=READ, late=edit)
    whole = train(*MARKET, LONGER, "run_dir=whole")
    Path("armed").touch()
    with pytest.raises(ChangedDataError, match=r"prices\.csv"):
        train(*MARKET, LONGER)
    stopped = RunDirectory("run").manifest()
    assert stopped.status == "failed" and 160 <= stopped.progress < 400
    write("prices.csv", "10")
    assert result(train(*MARKET, LONGER)) == result(whole)


def test_a_queued_run_stops_at_data_that_has_changed_since_it_was_submitted():
    [config] = submit(*MARKET)
    write("prices.csv", "1000")
    for _ in range(2):  # a resume does not forget it, though the run has no steps
        with pytest.raises(ChangedDataError):
            run_here(config, queued=True)
    run = RunDirectory("sweep/0")
    assert "prices.csv: has changed" in run.manifest().error
    assert cli("resume", "sweep", "--allow", "changed_data") == 0
    assert data(run) == {"./prices.csv": digest("1000")} and not run.manifest().warnings


def test_a_queued_run_knows_of_files_that_only_its_siblings_have_read():
    market(late=READ)
    first, second = submit(*MARKET, seeds=(0, 1))
    assert data(RunDirectory("sweep/1")) == {} and run_here(first, queued=True) == 0
    write("prices.csv", "1000")
    with pytest.raises(ChangedDataError, match=r"prices\.csv"):
        run_here(second, queued=True)


def test_a_queued_run_stops_if_its_source_has_trained_on():
    train(*MARKET, "run_dir=source")
    [config] = submit(*MARKET, "init.run=source")
    train(*MARKET, LONGER, "run_dir=source")
    with pytest.raises(ChangedDataError, match=r"The policy of init.run=source: has changed"):
        run_here(config, queued=True)


@pytest.mark.parametrize("name", ["fees.json", "robot.xml"])
def test_a_queued_run_stops_if_settings_beside_its_module_have_changed(name):
    write(name, "1")
    read = ".read_text()" * name.endswith(".json")  # a simulator opens a model in C
    market(top=f"SETTINGS = (Path(__file__).parent / {name!r}){read}")
    [config] = submit(*MARKET)
    write(name, "22")
    with pytest.raises(ChangedDataError, match=name):
        run_here(config, queued=True)


def test_a_queued_run_knows_its_dataset():
    arrays = d4rl_arrays()
    [config] = submit(*fitted("bc"), f"dataset.path={write_npz(arrays)}")
    write_npz(arrays | {"rewards": arrays["rewards"] + 1})
    with pytest.raises(ChangedDataError, match=r"data\.npz: has changed"):
        require_same_data(RunDirectory("sweep/0"), config, found_data(config, read_inputs(config)))


def test_a_file_that_made_a_run_crash_at_once_may_be_mended():
    market(make=READ, reset="assert toy_envs.is_probed() or self.bonus > 10")
    with pytest.raises(Exception, match="AssertionError"):
        train(*MARKET)
    write("prices.csv", "20")
    assert data(train(*MARKET)) == {"./prices.csv": digest("20")}


@pytest.mark.parametrize("place", ["compute=local", "env.own_process=true"])
def test_files_are_seen_in_workers_and_in_an_environments_own_process(place):
    write("fees.txt", "1")
    write("tally.txt", "")
    market(
        top="FEES = Path(__file__).with_name('fees.txt').read_text()",
        late=f"{READ}; open('tally.txt').read()",
        close="self.lifetime > 80 and Path('tally.txt').write_text(str(os.getpid()))",
    )
    if "own" in place:  # it cannot tell that it is probed, and need not
        write("market.py", Path("market.py").read_text().replace("not toy_envs.is_probed()", "1"))
    forked_succeeds(*tiny(*MARKET, "train.num_envs=1", "eval.episodes=1", place))
    run = RunDirectory("run")
    assert data(run).items() >= {"./fees.txt": digest("1"), "./prices.csv": digest("10")}.items()
    assert Path("tally.txt").read_text()
    require_same_data(run, run.config(), {})


def test_logs_and_caches_are_no_inputs_of_a_resume_or_a_report():
    for name in ("log.txt", "cache.json", "simulated.txt"):
        write(name, "0")
    np.zeros(1).tofile("counter.bin")
    market(
        make=f"{READ}; open('log.txt').read(); open('cache.json').read(); "
        "os.system('echo $$ > simulated.txt'); open('simulated.txt').read(); "
        "np.memmap('counter.bin', float)[0] += 1",
        late="print(1, file=open('log.txt', 'a')); "
        "Path('renew').exists() and (Path('new').write_text('1'), os.replace('new', 'cache.json'))",
    )
    first = seed(0)
    assert "./cache.json" in data(first)
    Path("renew").touch()
    seed(1)
    Path("renew").unlink()
    write("log.txt", "cleared")
    assert set(data(seed(0, LONGER))) == {"./prices.csv"}
    assert not first.manifest().warnings


def test_a_cache_that_another_seed_renews_splits_no_group():
    market(
        make="open('cache').read()", late="os.path.exists('renew') and open('cache', 'w').close()"
    )
    write("cache", "0")
    first = seed(0)
    Path("renew").touch()
    seed(1)
    Path("renew").unlink()
    last = seed(2)
    assert data(first) != data(last)
    assert len(groups()[0]) == 1 and differences(first, last)["Data"] == []


def test_a_cache_that_was_made_from_other_data_is_that_data():
    market(
        make="os.path.exists('cache') or Path('cache').write_text(open('prices.csv').read()); "
        "self.bonus = float(open('cache').read())"
    )
    seed(0), seed(1)
    write("prices.csv", "1000")
    Path("cache").unlink()
    with pytest.raises(ChangedDataError, match="cache: has changed"):  # which it has made itself
        seed(1, LONGER)
    Path("cache").unlink()
    seed(2), seed(3)
    with pytest.raises(ChangedDataError, match="cache: has changed"):  # which another has made
        seed(1, LONGER)
    assert all({*names} <= {"0", "1"} or {*names} <= {"2", "3"} for names in groups()[0].values())


def test_a_write_is_known_though_the_run_is_killed_at_once():
    write("state.json", "0")
    late = (
        "os.path.exists('armed') and (Path('state.json').write_text('1'), os.kill(os.getpid(), 9))"
    )
    market(make="open('state.json').read()", late=late)
    Path("armed").touch()
    assert forked(*tiny(*MARKET)).returncode == -9
    Path("armed").unlink()
    assert "./state.json" in data(RunDirectory("run"))
    assert data(train(*MARKET)) == {}


def test_seeds_that_read_parts_of_a_large_folder_pool_and_run_json_stays_small():
    for number in range(400):
        write(f"levels/{number}.txt", str(number))
    market(reset="[open(f'levels/{(seed + n) % 400}.txt').read() for n in range(30)]")
    first, second = seed(0), seed(1)
    assert 100 < len(data(first)) < 400 and data(first).keys() != data(second).keys()
    assert first.manifest_file.stat().st_size < 6000
    assert len(groups()[0]) == 1
    name = max(data(first).keys() - first.manifest().inputs.data.keys())
    write(name, "other")
    with first.inputs_file.open("a") as file:
        file.write('\n["./cut sh')
    with pytest.raises(ChangedDataError, match=name[2:]):
        seed(0, LONGER)
    seed(0, "run_dir=sweep/again")
    assert sum(f"{name[2:]}=" in group for group in groups()[0]) == 2


def seen_when(*paths, overrides=()):
    seen = DataSeen(to_plain(configure(*overrides)))
    with watching() as watch:
        for path in paths:
            Path(path).read_bytes()
    return seen, seen.look_at(watch.take()) | seen.look_at_named()


def test_only_data_is_recorded():
    run = train(*MARKET)
    secrets = {
        "credentials.json": "{}",
        "wandb.txt": "4f9a1c77e2b04d5e8a3f6b1c9d0e7a25\n",
        "login.txt": "hunter",
    }
    others = {".git/HEAD": "main", "out.h5": ""}
    kept = {
        "levels.zip": "PK",
        "robot.xml": "<a/>",
        "map.h5": "",
        "settings.yaml": "fee: 1\napi_key: abc123xyz",
    }
    for name, text in (secrets | others | kept).items():
        write(name, text)
    opened = [*secrets, ".git/HEAD", "levels.zip", "settings.yaml", "market.py", run.metrics_file]
    opened += ["/etc/passwd", "/proc/self/status", Path(np.__file__).with_name("py.typed")]
    keys = {"xml_file": "robot.xml", "password_file": "login.txt", "output": "out.h5"}
    keys["worlds"] = "[{terrain: map.h5}]"
    overrides = [f"+env.kwargs.{key}={value}" for key, value in keys.items()]
    seen, _ = seen_when(*opened, overrides=overrides)
    assert set(seen.known) == {f"./{name}" for name in kept}
    write("settings.yaml", "fee: 1\napi_key: a-new-one-456")
    assert not seen.look_again({})
    write("settings.yaml", "fee: 2\napi_key: a-new-one-456")
    write("robot.xml", "<robot/>")
    assert set(seen.look_again({})) == {"./settings.yaml", "./robot.xml"}


def test_a_model_that_the_code_names_for_a_simulator_is_data():
    write("robot.xml", "<a/>")
    write("results.json", "")
    market(top="MODEL, OUT = 'robot.xml', 'results.json'")
    assert data(train(*MARKET)) == {"./robot.xml": digest("<a/>")}


def test_a_file_is_hashed_only_when_its_size_or_time_has_changed(monkeypatch):
    hashed, real = [], data_changes.file_digest
    monkeypatch.setattr(data_changes, "file_digest", lambda *a: hashed.append(a) or real(*a))
    market(reset=READ)
    train(*MARKET)
    train(*MARKET, "train.env_steps=240")
    assert len(hashed) == 1
    os.utime("prices.csv", (1, 1))
    train(*MARKET, "train.env_steps=280")
    count = len(hashed)
    train(*MARKET, "train.env_steps=320")
    assert len(hashed) == count > 1


def test_a_project_may_be_moved(monkeypatch):
    Path("a").mkdir()
    shutil.move("prices.csv", "a")
    monkeypatch.chdir("a")
    train(*MARKET)
    monkeypatch.chdir(shutil.move(Path.cwd(), Path.cwd().with_name("b")))
    assert data(train(*MARKET, "train.env_steps=240")) == {"./prices.csv": digest("10")}
    write("prices.csv", "1000")
    with pytest.raises(ChangedDataError):
        train(*MARKET, LONGER)


def test_rerun_names_the_data_that_has_changed(capsys):
    run = train(*MARKET)
    write("prices.csv", "1000")
    assert cli("rerun", run.path, "--out", "again") == 1
    printed = capsys.readouterr().out
    assert "Changed since the run read it: prices.csv." in printed
    assert f"Data:\n  prices.csv: {digest('10')} -> {digest('1000')}" in printed


@pytest.mark.parametrize("name", ["format1/td3_bc", "c98741b/offline", "c98741b/warm_start"])
def test_the_fields_of_earlier_releases_are_read_into_the_record(name):
    [file] = (TESTS / "stored" / name).rglob("run.json")
    old, record = json.loads(file.read_text()), RunDirectory(file.parent).manifest().inputs
    assert record.code[-1].packages == old["versions"]
    assert record.code[-1].digests == old.get("code", {})
    if old["dataset_sha256"]:
        assert record.data["dataset"].digest == old["dataset_sha256"]
    else:
        assert record.source.weights_sha256 == old["source"]["weights_sha256"]


def test_a_command_from_another_folder_names_the_other_data_that_it_finds_there(monkeypatch):
    run = train(*MARKET)
    assert not take_working_copy(run)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    write("prices.csv", "1000")
    assert take_working_copy(run).files == {"prices.csv"}
