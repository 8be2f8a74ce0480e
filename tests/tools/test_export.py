"""rlhydra export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import toy_envs
from careless_runs import stored_run
from every_policy import OBSERVATIONS, distinct_policies, live_actions, made_up, recurrent_policy
from support import (
    cli,
    fitted,
    replayed_return,
    succeeds,
    unbroken,
)
from tf_agents.policies import policy_loader
from tf_agents.trajectories import time_step

import rlhydra
from rlhydra.building.agent import build_agent
from rlhydra.envs.probe import probe
from rlhydra.policies import standalone
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory


def far_run():
    """Its observations lie far out, and only the exported normalisation can bring them back."""
    run = unbroken(*fitted("ppo"), "env.kwargs.centre=1000", "train.env_steps=200")
    agent = build_agent(run.config(), spaces := probe(run.config()))
    checkpoint = Checkpoints(run.checkpoints).newest() / "agent"
    tf.train.Checkpoint(agent=agent).read(str(checkpoint)).expect_partial()
    return run, live_actions(agent.policy, spaces, OBSERVATIONS + 1000)


def test_exports_of_every_agent_act_like_the_live_policy_with_tensorflow_alone():
    # TensorFlow Lite's model is converted from the SavedModel, so it stands for both.
    policies = {f"{name}.tflite": policy for name, policy in distinct_policies().items()}
    policies["dqn.saved_model"] = made_up(*fitted("dqn"))
    policies["recurrent.saved_model"] = recurrent_policy()
    cases, expected = {}, {}
    for out, (policy, spaces, live) in policies.items():
        Path(out).mkdir()
        standalone.WRITERS[out.partition(".")[2]](policy, spaces, Path(out))
        cases[out], expected[out] = OBSERVATIONS.tolist(), live
    run, expected["far"] = far_run()
    assert cli("export", run.path, "--out=far") == 0
    cases["far"] = (OBSERVATIONS + 1000).tolist()
    Path("cases.json").write_text(json.dumps(cases))
    found = json.loads(succeeds("cases.json", module="deployed"))
    for name, live in expected.items():
        np.testing.assert_allclose(found[name], live, 0, 1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["saved_model", "tflite"])
def test_an_export_of_nested_observations_earns_the_runs_return(kind):
    run = unbroken("env.id=toy_envs:Nested-v0", "train.env_steps=120")
    assert cli("export", run.path, "--out=é %s", "--format", kind) == 0
    assert replayed_return(run, "é %s") == pytest.approx(run.manifest().eval_return, rel=1e-5)


def test_an_export_that_acts_differently_is_discarded(monkeypatch, capsys):
    def nudged(policy, spaces, folder):
        policy.variables()[-1].assign_add(tf.fill(policy.variables()[-1].shape, 1e-4))
        standalone.write_saved_model(policy, spaces, folder)

    monkeypatch.setitem(standalone.WRITERS, "saved_model", nudged)
    assert cli("export", unbroken().path, "--out=out") == 1
    assert "differ from the live policy's" in capsys.readouterr().err
    assert not list(Path().glob("*out*"))


def test_a_check_without_the_environment_says_why(capsys):
    run = RunDirectory(shutil.copytree(unbroken().path, "run"))
    run.config_file.write_text(run.config_file.read_text().replace("toy_envs:", "lost:"))
    assert cli("export", "run", "--out=out") == 0
    said = capsys.readouterr().out
    assert "no module 'lost'" in said and "On 300 random observations" in said


def test_a_taken_folder_and_a_memory_in_tflite_are_refused(capsys):
    Path("mine").mkdir()
    Path("mine/paper.tex").touch()
    assert cli("export", unbroken().path, "--out=mine") == 2
    recurrent = stored_run("recurrent")
    assert cli("export", recurrent.path, "--out=out", "--format=tflite") == 2
    errors = capsys.readouterr().err
    assert "is taken" in errors and "only feed-forward" in errors
    assert Path("mine/paper.tex").exists()


def test_a_saved_policy_opens_with_the_loader_of_tf_agents():
    run, observation = unbroken(), toy_envs.Drift().reset(seed=0)[0].astype(np.float32)
    policy = policy_loader.load(str(run.policy / "latest"))
    action = policy.action(time_step.restart(observation)).action
    assert action.tolist() == rlhydra.load_policy(run.path).act(observation).tolist()
