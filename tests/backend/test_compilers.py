"""train.compiler and train.precision, and the record of where a run did its arithmetic."""

import signal

import pytest
from support import (
    AGENTS,
    OFFLINE,
    RECURRENT,
    configure,
    fitted,
    result,
    rows,
    succeeds,
    tiny,
    train,
    unbroken,
)
from warm_start import exit_code

from rlhydra.errors import ConfigError, DivergedError
from rlhydra.runs import manifest
from rlhydra.runs.directory import RunDirectory

XLA, AUTO, BFLOAT16 = "train.compiler=xla", "train.compiler=auto", "train.precision=bfloat16"
WIDE = ("agent.hidden=[32,32]", "agent.batch_size=32")  # enough for bfloat16 to matter
SHORT = ("train.env_steps=200", "eval.episodes=1")


def compiler_of(run):
    return run.config().train.compiler


@pytest.mark.parametrize(
    "settings",
    [
        ("sac", XLA),
        (("ppo", XLA)),
        (("dqn", XLA, "buffer=prioritized")),
        (("sac", BFLOAT16, *WIDE)),
        (("ppo", BFLOAT16, XLA, *WIDE)),
    ],
    ids=" ".join,
)
def test_a_killed_run_with_worker_processes_equals_an_unbroken_one_in_one_process(settings):
    settings = (*fitted(settings[0]), *settings[1:])
    killer = "+callbacks.kill._target_=own_code.Killer"
    arguments = tiny(*settings, killer, "compute=local", "checkpoint.every_seconds=0")
    assert exit_code(*arguments, KILL_AT="400") == -signal.SIGKILL
    assert RunDirectory("run").manifest().updates > 0
    assert exit_code(*arguments) == 0
    assert result(RunDirectory("run")) == result(unbroken(*settings))


@pytest.mark.parametrize(
    "settings",
    [
        # The counts fit no call exactly, so that padding would show.
        ("dqn", "buffer=prioritized", "train.updates_per_step=0.333"),
        ("ppo", "train.steps_per_iteration=110"),
        (("bc",)),
    ],
    ids=" ".join,
)
def test_xla_makes_the_graphs_updates(settings):
    """Of agents that draw no noise in an update, where XLA has its own."""
    settings = (*fitted(settings[0]), *settings[1:])
    compiled, graph = rows(train(*settings, XLA))[-1], rows(unbroken(*settings))[-1]
    assert compiled["updates"] == graph["updates"]
    for name in (name for name in graph if name.startswith("loss/")):
        assert compiled[name] == pytest.approx(graph[name], rel=2e-3, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("dqn", "ppo", "bc")])
def test_every_agent_compiles_and_its_losses_stay_near_the_graphs(name):
    settings = (*fitted(name), *(["dataset.validation_share=0.2"] if name in OFFLINE else []))
    run = train(*settings, AUTO)
    assert compiler_of(run) == "xla"
    expected = rows(unbroken(*settings))[-1]["loss/total"]
    assert rows(run)[-1]["loss/total"] == pytest.approx(expected, rel=0.3, abs=0.1)


@pytest.mark.parametrize("more", [("agent.hidden=[512,512]",), RECURRENT], ids=str)
def test_auto_takes_the_graph_for_large_and_recurrent_networks(more):
    assert compiler_of(train(AUTO, "train.env_steps=102", *more)) == "graph"


@pytest.mark.parametrize(("name", "compiler"), [("sac", "graph"), ("crossq", "xla")])
def test_auto_compiles_larger_networks_if_they_have_batch_norms(name, compiler):
    settings = (*fitted(name), "agent.hidden=[64,64]", "agent.batch_size=1024")
    assert compiler_of(train(*settings, AUTO, "train.env_steps=102")) == compiler


def test_auto_is_stored_and_the_same_command_goes_on_with_it(monkeypatch):
    settings = (*fitted("dqn"), AUTO)
    assert compiler_of(train(*settings, *SHORT)) == "xla"
    monkeypatch.setattr("rlhydra.engine.compiling._MAX_WORK_FOR_XLA", 0)
    assert compiler_of(train(*settings, *SHORT, "train.env_steps=300")) == "xla"
    with pytest.raises(ConfigError, match=r"train\.compiler: xla -> graph"):
        train(*settings, *SHORT, "train.env_steps=400", "train.compiler=graph")


@pytest.mark.parametrize(
    ("agent", "compiler"),
    [("CallsNumpy", "graph"), ("Asserts", "graph"), ("LogsItsSteps", "xla")],
)
def test_auto_compiles_a_users_agent_unless_xla_cannot_or_would_change_it(agent, compiler):
    settings = (*fitted("dqn"), "buffer=prioritized", f"agent._target_=own_code.{agent}")
    run = train(*settings, AUTO, *SHORT)
    assert compiler_of(run) == compiler
    assert rows(run)[-1]["agent/two"] == 2


def test_xla_is_refused_with_the_cause():
    with pytest.raises(ConfigError, match=r"xla does not go with agent\.recurrent=true"):
        configure(XLA, *RECURRENT)
    with pytest.raises(ConfigError, match=r"XLA cannot compile .*CallsNumpy.*graph.*PyFunc"):
        train(*fitted("dqn"), "agent._target_=own_code.CallsNumpy", XLA)


def test_a_loss_that_turns_nan_is_noticed_under_xla():
    with pytest.raises(DivergedError, match="loss/"):
        train(XLA, "agent.learning_rate=1e20", "train.policy_lag=3")


def test_bfloat16_learns_and_says_when_the_cpu_lacks_it(monkeypatch):
    for module in ("engine.agent_model", "backend.products"):
        monkeypatch.setattr(f"rlhydra.{module}.has_bfloat16", lambda: False)
    quick = ("agent.gamma=0.4", "agent.learning_rate=2e-3", "agent.epsilon_steps=1000")
    task = ("env.id=toy_envs:IdentityByChoice-v0", "train.env_steps=2000", "eval.every=0")
    run = train(*fitted("dqn"), *WIDE, *quick, *task, BFLOAT16)
    assert run.manifest().eval_return > 9
    assert "no instructions for bfloat16" in run.learner_log.read_text()


def test_bfloat16_changes_the_weights():
    settings = (*fitted("dqn"), *WIDE)
    assert result(train(*settings, BFLOAT16))[0] != result(unbroken(*settings))[0]


def test_each_stretch_is_recorded_and_another_cpu_type_is_named(monkeypatch):
    train(*SHORT)
    assert not train(*SHORT, "train.env_steps=220").manifest().warnings
    monkeypatch.setattr(manifest, "cpu_type", lambda: "Other avx2")
    record = train(*SHORT, "train.env_steps=240").manifest()
    assert [stretch.progress for stretch in record.stretches] == [0, 200, 220]
    assert {stretch.kernels for stretch in record.stretches} == {"Eigen and oneDNN"}
    [warning] = record.warnings
    assert "At step 220 the run moved from" in warning
    assert "Other avx2" in warning


def test_the_callers_choice_of_kernels_changes_no_result():
    succeeds(*tiny(*fitted("sac")), TF_ENABLE_ONEDNN_OPTS="1")
    assert result(RunDirectory("run")) == result(unbroken(*fitted("sac")))
