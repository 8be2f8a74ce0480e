"""What holds for every agent in conf/agent/, and for their variants."""

import json
import signal

import numpy as np
import pytest
from support import (
    AGENTS,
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
RECURRENT = ("agent.recurrent=true", "agent.memory_size=8", "agent.sequence_length=8")
VARIANTS = {name: fitted(name) for name in AGENTS} | {
    "sac-recurrent": (*fitted("sac"), *RECURRENT),
    "ppo-episodic": (*fitted("ppo"), "train.episodes_per_iteration=4", "agent.batch_size=null"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_killed_and_resumed_equals_unbroken_and_the_saved_policy_is_the_live_one(variant):
    settings = VARIANTS[variant]
    killed = command(
        *tiny(*settings, MARKED, "checkpoint.every_seconds=0"), FAULT="170:self-SIGKILL"
    )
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


MIRRORED_RUNS = """
import json, sys
from support import train
for overrides in json.loads(sys.argv[1]):
    train(*overrides, "compute.strategy=mirrored", "compute.replicas=2")
"""


def test_every_agent_trains_mirrored_on_two_devices(tmp_path):
    # In a process of its own, because devices are fixed once TensorFlow has started.
    (tmp_path / "mirrored.py").write_text(MIRRORED_RUNS)
    runs = [[*fitted(name), f"run_dir={name}"] for name in AGENTS]
    runs += [
        [*fitted("sac"), "run_dir=resumed", f"train.env_steps={steps}"] for steps in (300, 600)
    ]
    runs += [[*fitted("dqn"), "run_dir=prioritized", "buffer=prioritized", "train.env_steps=200"]]
    succeeds(json.dumps(runs), module="mirrored")
    assert result(RunDirectory("resumed")) == result(RunDirectory("sac"))
    for name in AGENTS:
        mirrored, single = rows(RunDirectory(name))[-1], rows(unbroken(*fitted(name)))[-1]
        # Replicas draw their own noise. Agents whose updates have none agree with one device.
        tolerance = 1e-3 if name in ("dqn", "ppo") else 0.5
        assert mirrored["loss/critic"] == pytest.approx(single["loss/critic"], rel=tolerance), name
