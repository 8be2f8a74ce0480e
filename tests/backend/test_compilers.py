"""train.compiler and train.precision, and the record of where a run did its arithmetic.

In tests/agents, every agent learns under XLA, and runs with either key are resumed.
"""

import re

import numpy as np
import pytest
from agent_runs import BFLOAT16, WIDE, XLA
from shortcuts import FEW_UPDATES, LEAN, Traced, Untraced, train_unsaved, untraced
from support import NUMPY, RECURRENT, configure, fitted, result, succeeds, tiny, train, unbroken

from rlhydra.errors import ConfigError, DivergedError
from rlhydra.runs import manifest
from rlhydra.runs.directory import RunDirectory

AUTO = "train.compiler=auto"
SHORT = ("train.env_steps=200", "eval.episodes=1")


def compiler_of(run):
    return run.config().train.compiler


@pytest.mark.parametrize(
    "settings",
    [("dqn", "buffer=prioritized"), ("ppo",), ("iql", "dataset.validation_share=0.2")],
    ids=" ".join,
)
def test_xla_makes_the_graphs_updates(settings):
    """Of agents that draw no noise in an update, where XLA has its own."""

    def measures(*more):
        trainee = Traced(*fitted(settings[0]), *settings[1:], *more)
        # The counts fit no call exactly, so that padding would show.
        trainee.learn(137, steps=23)
        held_out = trainee.model.validate(20, np.random.default_rng(0))
        found = {f"validation/{name}": total for name, (total, _) in held_out.items()}
        found |= trainee.learn(61, steps=61)
        return {name: value for name, value in found.items() if re.search("loss/|updates", name)}

    assert measures(XLA) == pytest.approx(measures(), rel=2e-3, abs=1e-6)


@pytest.mark.parametrize("more", [("agent.hidden=[512,512]",), RECURRENT], ids=str)
def test_auto_takes_the_graph_for_large_and_recurrent_networks(more):
    assert Untraced(AUTO, *more).model.compiler == "graph"


@pytest.mark.parametrize(("name", "compiler"), [("sac", "graph"), ("crossq", "xla")])
def test_auto_compiles_larger_networks_if_they_have_batch_norms(name, compiler):
    settings = (*fitted(name), "agent.hidden=[64,64]", "agent.batch_size=1024")
    assert Untraced(*settings, AUTO).model.compiler == compiler


@untraced()
def test_auto_is_stored_and_the_same_command_goes_on_with_it(monkeypatch):
    settings = (*fitted("dqn"), AUTO, FEW_UPDATES)
    assert compiler_of(train_unsaved(*settings, *SHORT)) == "xla"
    monkeypatch.setattr("rlhydra.engine.compiling._MAX_WORK_FOR_XLA", 0)
    assert compiler_of(train_unsaved(*settings, *SHORT, "train.env_steps=300")) == "xla"
    with pytest.raises(ConfigError, match=r"train\.compiler: xla -> graph"):
        train_unsaved(*settings, *SHORT, "train.env_steps=400", "train.compiler=graph")


@pytest.mark.parametrize(
    ("agent", "compiler"),
    [("CallsNumpy", "graph"), ("Asserts", "graph"), ("LogsItsSteps", "xla")],
)
def test_auto_compiles_a_users_agent_unless_xla_cannot_or_would_change_it(agent, compiler):
    settings = (*fitted("dqn"), "buffer=prioritized", f"agent._target_=own_code.{agent}")
    trainee = Traced(*settings, AUTO)
    assert trainee.model.compiler == compiler
    assert trainee.learn(10)["agent/two"] == 2


def test_xla_is_refused_with_the_cause():
    with pytest.raises(ConfigError, match=r"xla does not go with agent\.recurrent=true"):
        configure(XLA, *RECURRENT)
    with pytest.raises(ConfigError, match=r"XLA cannot compile .*CallsNumpy.*graph.*PyFunc"):
        Traced(*fitted("dqn"), "agent._target_=own_code.CallsNumpy", XLA)


def test_a_loss_that_turns_nan_is_noticed_under_xla():
    with pytest.raises(DivergedError, match="loss/"):
        Traced(*fitted("dqn"), XLA, "agent.learning_rate=1e20").learn(20)


def test_bfloat16_learns_and_says_when_the_cpu_lacks_it(monkeypatch):
    for module in ("engine.agent_model", "backend.kernels"):
        monkeypatch.setattr(f"rlhydra.{module}.has_bfloat16", lambda: False)
    quick = ("agent.gamma=0.4", "agent.learning_rate=2e-3", "agent.epsilon_steps=1000")
    task = ("env.id=toy_envs:IdentityByChoice-v0", "train.env_steps=2000", "eval.every=0")
    run = train_unsaved(*fitted("dqn"), *quick, *task, *BFLOAT16)
    assert run.manifest().eval_return > 9
    assert "no instructions for bfloat16" in run.learner_log.read_text()


def test_bfloat16_changes_the_losses_a_little():
    rounded, exact = (Traced(*fitted("dqn"), *m).learn(20)["loss/total"] for m in (BFLOAT16, WIDE))
    assert 0 < abs(rounded / exact - 1) < 0.02


def test_each_start_is_recorded_and_another_cpu_type_is_named(monkeypatch):
    train(*NUMPY, *SHORT)
    assert not train(*NUMPY, *SHORT, "train.env_steps=220").manifest().warnings
    monkeypatch.setattr(manifest, "cpu_type", lambda: "Other avx2")
    record = train(*NUMPY, *SHORT, "train.env_steps=240").manifest()
    assert [start.progress for start in record.starts] == [0, 200, 220]
    assert [start.kernels for start in unbroken().manifest().starts] == ["Eigen and oneDNN"]
    [warning] = record.warnings
    assert "At step 220 the run moved from" in warning
    assert "Other avx2" in warning


def test_the_callers_choice_of_kernels_changes_no_result():
    succeeds(*tiny(*LEAN), TF_ENABLE_ONEDNN_OPTS="1")
    assert result(RunDirectory("run")) == result(unbroken())
