"""The commands and programs of the last release's guides, as that release printed them."""

import json
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import TESTS, cli, command, rows, tiny, train

import rlhydra
from rlhydra.cli.main import _parsers
from rlhydra.config.composition import compose_config

RELEASE = TESTS / "stored" / "c98741b"
COMMANDS = (RELEASE / "commands.txt").read_text().splitlines()


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    shutil.copytree(RELEASE / "examples", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")


def one_value(text):
    """Of a sweep's override, its first value."""
    override = OverridesParser.create().parse_override(text)
    if override.is_interval_sweep():
        return f"{override.key_or_group}={override.value().start}"
    if override.is_sweep_override():
        return f"{override.key_or_group}={next(override.sweep_string_iterator())}"
    return text


def test_every_command_is_still_understood():
    for line in COMMANDS:
        _, name, *words = shlex.split(line)
        if name not in ("train", "check"):
            assert _parsers()[1][name].parse_intermixed_args(words), line
            continue
        overrides = [one_value(word) for word in words if "=" in word and word[:5] != "hydra"]
        chosen = dict(text.split("=", 1) for text in overrides)
        config = compose_config(overrides, "conf")
        assert config.agent.name == chosen.get("agent", config.agent.name), line


def train_example(*overrides):
    words = tiny("train.env_steps=200", f"hydra.searchpath=[file://{Path.cwd()}/conf]", *overrides)
    own_env = any(text.startswith("env=") for text in overrides)
    return train(base=[text for text in words if not (own_env and text.startswith("env.id"))])


@pytest.mark.parametrize(
    ("overrides", "metrics"),
    [
        (
            "agent=mean_target network.encoder._target_=fourier.FourierFeatures "
            "callbacks.reset._target_=resets.ResetCritics callbacks.reset.every=20",
            {"agent/disagreement", "resets"},
        ),
        (
            "agent=cloning train.schedules.cloning_weight={values:[1,0],at:[0,200]}",
            {"loss/cloning", "agent/cloning_weight"},
        ),
        ("agent=ddpg env=thermostat", {"loss/critic", "eval/comfortable"}),
    ],
    ids=["a target, an encoder and a callback", "a loss", "a stock agent"],
)
def test_an_example_trains_and_logs_its_numbers(overrides, metrics):
    last = rows(train_example(*overrides.split()))[-1]
    assert last["updates"] == 100 and metrics <= last.keys()


def test_the_tutorials_files_lead_to_a_figure_and_a_model():
    for agent in ("sac", "soft_rewards"):
        train_example(
            "env=parking", "experiment=small", f"agent={agent}", f"run_dir=outputs/compare/{agent}"
        )
    assert cli("report", "--figure", "figure.yaml", "--out", "paper") == 0
    table = Path("paper/paper_table.tex").read_text()
    assert "Ours" in table and "Share parked" in table


def test_the_script_gives_demonstrations():
    words = "env=gym env.id=MountainCarContinuous-v0 --function swing.policy --episodes 2"
    assert cli("collect", *words.split(), "--out", "swings-v0") == 0
    assert json.loads(Path("swings-v0/data/metadata.json").read_text())["total_episodes"] == 2


def test_the_python_program_trains_reports_and_exports():
    small = '"agent.hidden=[8]", "train.env_steps=200", "train.warmup_steps=100", "eval.episodes=1"'
    small += ', "compute=inprocess", "train.compiler=graph"'
    program = Path("from_python.py").read_text().replace('"train.env_steps=2000"', small)
    program = program.replace('"seed=0,1,2"', small).replace("episodes=20", "episodes=2")
    Path("program.py").write_text(program + "print('Torque', action.shape, len(frame))")
    done = command(module="program")
    assert "Torque (1,) 2" in done.stdout, done.stderr


def test_a_saved_model_is_played_with_tensorflow_alone():
    run = train_example("env=pendulum", "eval.episodes=1")
    assert cli("export", run.path, "--out", "deployed") == 0
    [action] = runpy.run_path("without_rlhydra.py")["action"]
    np.testing.assert_allclose(action, rlhydra.load_policy(run.path).act([1, 0, 0]), atol=1e-5)
