"""rlhydra from a script, and its rows in Weights & Biases."""

import http.server
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from support import NUMPY, command, result, rows, succeeds, tiny, unbroken
from warm_start import exit_code

import rlhydra
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.runs.directory import RunDirectory

CAREFUL_SCRIPT = """
import json, logging, os, pathlib, sys
import hydra
import rlhydra

def surroundings():
    logger = logging.getLogger("rlhydra")
    return dict(os.environ), logger.level, logger.propagate, hydra.version.getbase()

before = surroundings()
rlhydra.run(json.loads(sys.argv[1]))
rlhydra.load_policy(sys.argv[2]).act([0, 0])
assert surroundings() == before

import tensorflow as tf
from tensorflow.python.ops import gen_math_ops
assert gen_math_ops.add_n.__module__ == gen_math_ops.__name__
assert "arithmetic_optimization" not in tf.config.optimizer.get_experimental_options()
model = tf.keras.Sequential([tf.keras.layers.LSTM(2)])
model.compile("sgd", "mse")
model.fit(tf.ones((4, 3, 1)), tf.ones((4, 2)), verbose=0)

pathlib.Path("conf/group").mkdir(parents=True)
pathlib.Path("conf/group/own.yaml").write_text("---\\n# @package _global_\\nkey: 1")
with hydra.initialize_config_dir(os.path.abspath("conf"), version_base="1.3"):
    assert hydra.compose(overrides=["+group=own"]) == {"group": {"key": 1}}  # as Hydra reads it
print(tf.config.threading.get_intra_op_parallelism_threads())
"""
BUSY_SCRIPT = """
import json, sys
import tensorflow as tf
tf.ones(3) + 1  # starts TensorFlow with its own thread settings
import rlhydra
run = rlhydra.run(json.loads(sys.argv[1]))
assert rlhydra.load_policy(run).act([0, 0]).shape == (2,)
print(run.weights_sha256)
"""
SCRIPT_WITH_AN_AGENT = """
import json, sys
import rlhydra
from rlhydra.agents.sac import Sac

class Mine(Sac):
    pass

print(rlhydra.run([*json.loads(sys.argv[1]), "agent._target_=__main__.Mine"]).weights_sha256)
"""


@pytest.mark.parametrize(("placement", "threads"), [("inprocess", "1"), ("local", "0")])
def test_the_callers_keras_environment_and_hydra_are_as_they_were(placement, threads, monkeypatch):
    for name in ("TF_NUM_INTRAOP_THREADS", "TF_CPP_MIN_LOG_LEVEL"):
        monkeypatch.delenv(name, raising=False)
    Path("script.py").write_text(CAREFUL_SCRIPT)
    agent = NUMPY if placement == "local" else ()  # which is in other processes than the caller
    overrides = tiny(*agent, f"compute={placement}", "train.env_steps=200")
    said = succeeds(json.dumps(overrides), unbroken().path, module="script")
    assert said.splitlines()[-1] == threads


def test_a_script_may_define_its_own_agent():
    Path("script.py").write_text(SCRIPT_WITH_AN_AGENT)
    said = succeeds(json.dumps(tiny()), module="script")
    assert said.splitlines()[-1] == result(unbroken())[0]


def test_several_runs_in_one_process_and_inside_a_hydra_app():
    expected = unbroken(*NUMPY).manifest()
    with hydra.initialize(version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        first, second = (
            rlhydra.run(tiny(*NUMPY, f"run_dir=runs/{n}", f"seed={n}")) for n in (0, 1)
        )
        assert GlobalHydra.instance().hydra is theirs
    assert first.weights_sha256 == expected.weights_sha256 != second.weights_sha256
    assert rlhydra.run(tiny(*NUMPY, "run_dir=runs/0")) == first
    frame = rlhydra.load_results("runs", final=True)
    assert frame["eval/return"].tolist() == [expected.eval_return, second.eval_return]
    assert len(rlhydra.load_results(first)) == len(rows(unbroken(*NUMPY)))


def test_a_script_that_already_uses_tensorflow_gets_the_same_weights():
    Path("script.py").write_text(BUSY_SCRIPT)
    said = succeeds(json.dumps(tiny()), module="script")
    assert said.splitlines()[-1] == result(unbroken())[0]


def test_a_failed_run_raises_its_cause_also_in_a_thread(monkeypatch):
    monkeypatch.setenv("FAULT", "5:raise")
    with ThreadPoolExecutor() as threads, pytest.raises(RlhydraError, match="the simulator broke"):
        threads.submit(rlhydra.run, tiny(*NUMPY)).result()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("agent=sac", "a list of overrides"), (["-m"], "one run"), (["sede=1"], "did you mean seed")],
)
def test_bad_overrides_raise(overrides, message):
    with pytest.raises(ConfigError, match=message):
        rlhydra.run(overrides)


def test_wandb_has_one_run_with_each_row_once_across_a_kill(monkeypatch):
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable in ("HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    overrides = tiny(*NUMPY, "logging.wandb.project=tests", "logging.wandb.mode=offline")
    killed = exit_code(*overrides, "checkpoint.every_seconds=0", FAULT="170:self-SIGKILL")
    assert killed == -signal.SIGKILL
    run = RunDirectory("run")
    identity = run.manifest().wandb_id
    assert exit_code(*overrides) == 0
    [log_file] = run.path.glob("wandb/offline-run-*/*.wandb")
    store = DataStore()
    store.open_for_scan(str(log_file))
    records = [Record.FromString(data) for data in iter(store.scan_data, None)]
    assert [record.run.run_id for record in records if record.HasField("run")] == [identity]
    sent = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records
        if r.HasField("history")
    ]
    assert [{k: v for k, v in row.items() if k[0] != "_"} for row in sent] == rows(run)
    assert [row["_step"] for row in sent] == list(range(100, 700, 100))
    assert result(run) == result(unbroken(*NUMPY))


class FailingWandb(http.server.BaseHTTPRequestHandler):
    """Enough of the service to open a run. It answers 503 to whatever is logged."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        logged = "file_stream" in self.path
        self.server.exits += re.findall(rb'"exitcode": ?(\d+)', body)
        project = {"name": "tests", "entity": {"name": "me"}}
        data = {
            "viewer": {"entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}},
            "serverInfo": {"features": []},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []},
            "upsertBucket": {"bucket": {"id": "1", "name": "a", "project": project}},
        }
        asked = {key: value for key, value in data.items() if key.encode() in body}
        self.send_response(503 if logged and self.server.down else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": asked}).encode())


@pytest.mark.parametrize(
    ("fault", "down", "code"), [("self-SIGUSR2", True, 140), ("raise", False, 1)]
)
def test_wandb_cannot_hold_a_stopped_run_and_hears_of_a_failed_one(fault, down, code):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FailingWandb) as server:
        server.down, server.exits = down, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = dict.fromkeys(["HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], str(Path.cwd()))
        variables |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        variables |= {"WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}
        done = command(
            *tiny(*NUMPY, "logging.wandb.project=tests"), FAULT=f"205:{fault}", **variables
        )
        server.shutdown()
    assert done.returncode == code and "goes on without it" not in done.stdout
    assert RunDirectory("run").manifest().status == ("interrupted" if down else "failed")
    assert ("does not answer" in done.stdout) if down else server.exits == [b"1"]
