"""What holds for every agent in conf/agent/, and for their variants."""

import json
import signal

import numpy as np
import pytest
from support import (
    AGENTS,
    OFFLINE,
    RECURRENT,
    command,
    fitted,
    replayed_return,
    result,
    rows,
    succeeds,
    tiny,
    train,
    unbroken,
)

from rlhydra.runs.directory import RunDirectory

MARKED = "env.eval_kwargs.evaluation=true"
VARIANTS = {name: fitted(name) for name in AGENTS} | {
    "sac-recurrent": (*fitted("sac"), *RECURRENT),
    "ppo-episodic": (*fitted("ppo"), "train.episodes_per_iteration=4", "agent.batch_size=null"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_killed_and_resumed_equals_unbroken_and_the_saved_policy_is_the_live_one(variant):
    settings = VARIANTS[variant]
    fault = "2:self-SIGKILL@evaluation" if variant in OFFLINE else "170:self-SIGKILL"
    killed = command(*tiny(*settings, MARKED, "checkpoint.every_seconds=0"), FAULT=fault)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert RunDirectory("run").manifest()["updates"] > 0
    run = train(*settings, MARKED)
    assert "Resuming at step" in run.learner_log.read_text()
    assert result(run) == result(unbroken(*settings))
    assert replayed_return(run) == pytest.approx(run.manifest()["eval_return"], rel=1e-5)


def test_a_recurrent_on_policy_run_outlasts_its_worker_process(monkeypatch):
    settings = (*fitted("ppo"), *RECURRENT)
    expected = result(unbroken(*settings))
    monkeypatch.setenv("FAULT", "170:self-SIGKILL-once")
    run = train(*settings, MARKED, "compute=local")
    assert result(run) == expected
    assert replayed_return(run) == pytest.approx(run.manifest()["eval_return"], rel=1e-5)


@pytest.mark.parametrize("name", ["sac", "td3", "dqn"])
def test_prioritized_replay_serves(name):
    run = train(*fitted(name), "buffer=prioritized", "train.env_steps=200")
    assert np.isfinite(rows(run)[-1]["loss/critic"])


NOISELESS = ("dqn", "ppo")  # replicas draw their own noise, so only these agree with one device
MIRRORED_RUNS = """
import json, sys
from support import train
for overrides in json.loads(sys.argv[1]):
    train(*overrides, "compute.strategy=mirrored", "compute.replicas=2")
"""


def test_every_agent_trains_mirrored_on_two_devices(tmp_path):
    # In a process of its own, because devices are fixed once TensorFlow has started.
    (tmp_path / "mirrored.py").write_text(MIRRORED_RUNS)
    runs = []
    for name in AGENTS:
        budget = "train.updates=100" if name in OFFLINE else "train.env_steps=200"
        runs.append([*fitted(name), f"run_dir={name}", *([] if name in NOISELESS else [budget])])
    runs += [
        [*fitted("sac"), f"run_dir={name}", "train.env_steps=300"] for name in ("sac", "unbroken")
    ]
    runs += [[*fitted("dqn"), "run_dir=prioritized", "buffer=prioritized", "train.env_steps=200"]]
    succeeds(json.dumps(runs), module="mirrored")
    assert result(RunDirectory("sac"))[0] == result(RunDirectory("unbroken"))[0]
    for name in NOISELESS:
        mirrored, single = rows(RunDirectory(name))[-1], rows(unbroken(*fitted(name)))[-1]
        assert mirrored["loss/critic"] == pytest.approx(single["loss/critic"], rel=1e-3), name
