"""rlhydra export --format onnx."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from careless_runs import masked_run, stored_run
from every_policy import OBSERVATIONS, distinct_policies
from support import (
    REPOSITORY,
    cli,
    make_env,
    replayed_return,
    succeeds,
    unbroken,
)

import rlhydra
from rlhydra.policies import standalone
from rlhydra.policies.folders import spaces_of

PLAY = """
import importlib.util, sys, numpy as np, onnxruntime
assert not any(map(importlib.util.find_spec, ["tensorflow", "rlhydra", "gymnasium"]))
for name in sys.argv[1:]:
    session, steps = onnxruntime.InferenceSession(f"{name}/policy.onnx"), np.load(f"{name}.npz")
    widths = {one.name: one.shape[1] for one in session.get_inputs() if one.name == "state"}
    state = {key: np.zeros((1, width), "f") for key, width in widths.items()}
    for at, expected in enumerate(steps["action"]):
        shown = {key: steps[key][at : at + 1] for key in steps if key != "action"}
        action, *after = session.run(["action", "next_state"][: 1 + len(state)], shown | state)
        np.testing.assert_allclose(action[0], expected, 0, 1e-5, err_msg=name)
        state = dict(zip(state, after))
"""
SHORT = "train.env_steps=120"


def export(run, out="out"):
    assert cli("export", run.path, "--format=onnx", "--out", out) == 0


def record_episode(run, file):
    """What the run's own policy sees and does."""
    policy, env = rlhydra.load_policy(run.path), make_env(run.config().env, evaluation=True)
    spaces, steps = spaces_of(run.policy / "latest"), []
    observation, over = env.reset(seed=0)[0], False
    while not over:
        steps.append([*spaces.split(observation), action := policy.act(observation)])
        observation, _, terminated, truncated, _ = env.step(action)
        over = terminated or truncated
    np.savez(
        file, **dict(zip([*spaces.input_names, "action"], zip(*steps, strict=True), strict=True))
    )


def test_exports_act_as_their_runs_where_there_is_only_onnxruntime_and_numpy():
    runs = {name: stored_run(name) for name in ("offline", "recurrent", "prioritized_pixels")}
    runs["masked"] = masked_run()
    for name, run in runs.items():
        export(run, name)
        check = json.loads(Path(name, "policy.json").read_text())["check"]
        assert check["observations"] != "random" and check["largest_gap"] < 1e-5
        record_episode(run, f"{name}.npz")
    uv, lock = Path(sys.executable).with_name("uv"), REPOSITORY / "requirements/runtime.txt"
    subprocess.check_call([uv, "venv", "-q", "--python", sys.executable, "venv"])
    subprocess.check_call(
        [uv, "pip", "install", "-q", "-p", "venv", "-c", lock, "onnxruntime", "numpy"]
    )
    python = [Path("venv/bin/python").absolute(), "-I", "-c"]
    subprocess.check_call([*python, PLAY, *runs])
    for name in runs:
        [code] = re.findall(r"(?s)```python\n(.*?)```", Path(name, "README.md").read_text())
        assert len(code.splitlines()) <= 10
        assert b"'action'" in subprocess.check_output([*python, code], cwd=name)


def test_an_export_earns_the_runs_return_and_opens_without_tensorflow():
    run = unbroken("env.id=toy_envs:Nested-v0", SHORT)
    export(run)
    assert replayed_return(run, "out") == pytest.approx(run.manifest().eval_return, rel=1e-5)
    Path("play.py").write_text(
        "import sys, rlhydra, toy_envs\n"
        "rlhydra.load_policy('out/policy.onnx').act(toy_envs.Nested().reset(seed=0)[0])\n"
        "assert 'tensorflow' not in sys.modules"
    )
    succeeds(module="play")


def test_every_agents_export_acts_like_its_live_policy(monkeypatch):
    monkeypatch.setattr(standalone, "write_page", lambda folder: None)
    for name, (policy, spaces, live) in distinct_policies().items():
        standalone.write_onnx(policy, spaces, Path())
        session = onnxruntime.InferenceSession("policy.onnx")
        [actions] = session.run(["action"], {"observation": OBSERVATIONS})
        np.testing.assert_allclose(actions, live, 0, 1e-5, err_msg=name)
