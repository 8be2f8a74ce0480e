"""`rlhydra check` passes the manual's examples, and finds planted faults with their causes."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import REPOSITORY, cli, fitted, strays, tiny

import rlhydra
from rlhydra.errors import ConfigError
from rlhydra.tools.checking.checks import MOVES, PLACES, REPEATS, RESUMES, TRAINS

EXAMPLES = REPOSITORY / "docs/examples"
GUIDE = (REPOSITORY / "docs/own-idea.md").read_text()
COMMANDS = re.findall(r"(?m)^rlhydra check (.*)", GUIDE.replace("\\\n", ""))


@pytest.mark.parametrize(
    ("name", "most"),
    [("mean_target", 25), ("fourier", 25), ("resets", 25), ("cloning", 25), ("own_ddpg", 50)],
)
def test_an_example_is_short_uses_no_private_name_and_stands_in_the_guide(name, most):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert len(source.splitlines()) <= most
    assert not re.search(r"\b_[a-z]", source)
    assert source in GUIDE and any(name in command for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_of_the_guides_commands_passes_every_check(command, capsys):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    before = set(Path().rglob("*"))
    assert cli("check", *shlex.split(command)) == 0, capsys.readouterr().out
    assert len(re.findall(r"(?m)^passed ", capsys.readouterr().out)) == 6
    assert {path for path in Path().rglob("*") if "__pycache__" not in path.parts} <= before
    assert not strays()


def own(name):
    return f"agent._target_=own_code.{name}"


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        (own("Unseeded"), REPEATS, "weights of .*critic.* differ.*unseeded draw.*self.generator"),
        (own("Forgetful"), RESUMES, "agent.iterations did not survive.*not checkpointed"),
        (own("MissesACritic"), MOVES, "4 of 8 in critic.*a loss misses this network"),
        (own("CountsInItsLoss"), TRAINS, "agent.calls changed while"),
        (own("Branching"), TRAINS, "own_code.py.*`if` cannot test a tensor"),
        ("env.kwargs.seeded=false", REPEATS, "unseeded draw in the environment"),
        ("network.encoder._target_=own_code.DrawnAtStart", REPEATS, "in a constructor"),
        ("callbacks.a._target_=own_code.Patient", RESUMES, "callbacks.a.seen did not"),
        ("callbacks.a._target_=own_code.Meddling", PLACES, "through a global"),
    ],
)
def test_a_planted_fault_fails_its_check_with_its_cause(fault, check, words):
    with pytest.raises(rlhydra.CheckError) as raised:
        rlhydra.check(tiny(fault, "allow=[unreplayable_env]"))  # or it would not get as far
    failed = {found.check: found for found in raised.value.findings if found.outcome == "failed"}
    assert re.search(words, str(failed[check]), re.DOTALL), raised.value
    assert len(failed) == 1 or check == PLACES, raised.value


@pytest.mark.parametrize(
    ("settings", "skipped"),
    [
        ((*fitted("brac"), "env=none", "env.id=none"), [PLACES]),
        (("buffer=reverb", "buffer.n_step=3", "compute=slurm"), [PLACES]),
        (("env.replayable=false", "env.kwargs.seeded=false"), [REPEATS, RESUMES, PLACES]),
    ],
    ids=["offline", "reverb", "hardware"],
)
def test_what_cannot_be_equal_is_skipped_with_the_reason(settings, skipped):
    found = rlhydra.check(tiny(*settings))
    assert [one.check for one in found if one.outcome == "skipped" and one.detail] == skipped


def test_a_config_that_cannot_run_is_refused_before_any_trial(capsys):
    assert cli("check", "agent=dqn") == 2
    assert "agent=dqn cannot serve" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="nowhere is no folder"):
        rlhydra.check([], config_dir="nowhere")
