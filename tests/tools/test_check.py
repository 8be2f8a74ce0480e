"""`rlhydra check` passes the manual's examples, and finds planted faults with their causes."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from check_trials import EXPORT, KILL, REPEAT, WORKER, make_only
from support import REPOSITORY, cli, fitted, strays, tiny

import rlhydra
from rlhydra.errors import ConfigError
from rlhydra.tools.checking.checks import MOVES, PLACES, REPEATS, RESUMES, TRAINS

EXAMPLES = REPOSITORY / "docs/examples"
GUIDE = (REPOSITORY / "docs/own-idea.md").read_text()
COMMANDS = re.findall(r"(?m)^rlhydra check (.*)", GUIDE.replace("\\\n", ""))
QUICK = ("train.compiler=graph", "agent.hidden=[16]")


@pytest.mark.parametrize(
    ("name", "most"),
    [
        *((n, 25) for n in ("mean_target", "fourier", "resets", "cloning", "predicting", "gusts")),
        ("own_ddpg", 50),
    ],
)
def test_an_example_is_short_uses_no_private_name_and_stands_in_the_guide(name, most):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert len(source.splitlines()) <= most
    assert not re.search(r"\b_[a-z]", source)
    assert source in GUIDE and any(name in command for command in COMMANDS)


def words_of(*signs):
    """Of the guide's last command with each sign."""
    return [word for sign in signs for word in shlex.split([c for c in COMMANDS if sign in c][-1])]


def test_one_of_the_guides_commands_passes_every_check_in_new_processes(capsys):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    before = set(Path().rglob("*"))
    assert cli("check", *words_of("own_ddpg"), *QUICK) == 0, capsys.readouterr().out
    assert len(re.findall(r"(?m)^passed ", capsys.readouterr().out)) == 6
    assert {path for path in Path().rglob("*") if "__pycache__" not in path.parts} <= before
    assert not strays()


# Workers and exports never meet a loss or a callback. PPO's encoder stands for DQN's.
OTHERS = {
    ("mean_target", "ResetCritics"): [KILL],
    ("cloning",): [KILL],
    ("predicting",): [KILL],
    ("gusts",): [EXPORT],
    ("agent=ppo env=cartpole",): [KILL, EXPORT],
    ("agent=dqn",): [],
}


@pytest.mark.parametrize("signs", OTHERS, ids=" ".join)
def test_the_guides_other_commands_pass(signs, monkeypatch, capsys):
    known = ["own_ddpg", *(sign for some in OTHERS for sign in some)]
    assert all(any(sign in command for sign in known) for command in COMMANDS)
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    make_only(monkeypatch, *OTHERS[signs], saves=True)
    quick = QUICK if OTHERS[signs] else ()  # so one of them is compiled by XLA, as by default
    assert cli("check", *words_of(*signs), *quick) == 0, capsys.readouterr().out
    assert len(re.findall(r"(?m)^passed ", capsys.readouterr().out)) == 6


def own(name):
    return f"agent._target_=own_code.{name}"


@pytest.mark.parametrize(
    ("faults", "trials", "expected"),
    [
        (
            [own("Unseeded")],
            [KILL],
            {REPEATS: "weights of .*critic.* differ.*unseeded draw.*self.generator"},
        ),
        (
            [own("Forgetful"), "callbacks.a._target_=own_code.Meddling"],
            [KILL, WORKER],
            {
                RESUMES: "agent.iterations did not survive.*not checkpointed",
                PLACES: "through a global",
            },
        ),
        (
            [own("MissesACritic"), "callbacks.a._target_=own_code.Patient"],
            [KILL],
            {
                MOVES: "4 of 8 in critic.*a loss misses this network",
                RESUMES: "callbacks.a.seen did not",
            },
        ),
        ([own("CountsInItsLoss")], [], {TRAINS: "agent.calls changed while"}),
        ([own("Branching")], [], {TRAINS: "own_code.py.*`if` cannot test a tensor"}),
        (
            ["agent=td3", "env.kwargs.seeded=false", "allow=[unreplayable_env]"],
            [REPEAT],
            {REPEATS: "unseeded draw in the environment"},
        ),
        (
            ["agent=td3", "network.encoder._target_=own_code.DrawnAtStart"],
            [REPEAT],
            {REPEATS: "in a constructor"},
        ),
    ],
    ids=["draw", "state and global", "loss and callback", "count", "if", "env", "constructor"],
)
def test_a_planted_fault_fails_its_check_with_its_cause(faults, trials, expected, monkeypatch):
    make_only(monkeypatch, *trials)
    with pytest.raises(rlhydra.CheckError) as raised:
        rlhydra.check(tiny(*faults))
    failed = {found.check: found for found in raised.value.findings if found.outcome == "failed"}
    assert failed.keys() == expected.keys(), raised.value
    for check, words in expected.items():
        assert re.search(words, str(failed[check]), re.DOTALL), raised.value


@pytest.mark.parametrize(
    ("settings", "trials", "skipped"),
    [
        ((*fitted("brac"), "env=none", "env.id=none"), [KILL, EXPORT], [PLACES]),
        (("agent=td3", "buffer=reverb", "buffer.n_step=3", "compute=slurm"), [WORKER], [PLACES]),
        (
            ("agent=td3", "env.replayable=false", "env.kwargs.seeded=false"),
            [],
            [REPEATS, RESUMES, PLACES],
        ),
    ],
    ids=["offline", "reverb", "hardware"],
)
def test_what_cannot_be_equal_is_skipped_with_the_reason(settings, trials, skipped, monkeypatch):
    make_only(monkeypatch, *trials)
    found = rlhydra.check(tiny(*settings))
    assert [one.check for one in found if one.outcome == "skipped" and one.detail] == skipped


def test_a_config_that_cannot_run_is_refused_before_any_trial(capsys):
    assert cli("check", "agent=dqn") == 2
    assert "agent=dqn cannot serve" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="nowhere is no folder"):
        rlhydra.check([], config_dir="nowhere")


def test_the_examples_of_building_blocks_stand_in_their_guide_and_pass_together(monkeypatch):
    guide = (REPOSITORY / "docs/building-blocks.md").read_text()
    assert all(
        (EXAMPLES / f"{name}.py").read_text() in guide for name in ("munchausen", "surprise")
    )
    monkeypatch.syspath_prepend(EXAMPLES)
    words = ["agent=munchausen", "env=catch", "intrinsic=rnd", "network.augment=shift", *QUICK]
    found = rlhydra.check(words, config_dir=EXAMPLES / "conf")
    assert {finding.outcome for finding in found} == {"passed"}
