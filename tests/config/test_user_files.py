"""YAML as people save it, and paths as people name them."""

import json
from pathlib import Path

import pytest
from support import NUMPY, cli, result, train, unbroken
from undrawn import undrawn

from rlhydra.config.composition import compose_config
from rlhydra.errors import ConfigError
from rlhydra.launchers.stored_command import as_override
from rlhydra.runs.directory import RunDirectory

CLEAN = """# @package _global_
defaults:
  - override /agent: td3
train:
  env_steps: 1000000  # café
env:
  kwargs:
    max_episode_steps: 1000000
"""


def compose(content):
    Path("experiment").mkdir(exist_ok=True)
    Path("experiment/mine.yaml").write_bytes(content)
    return repr(compose_config([f"hydra.searchpath=[file://{Path.cwd()}]", "experiment=mine"]))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n---\n" + CLEAN,
        CLEAN.replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000"),
    ],
)
def test_a_variant_gives_the_clean_files_config(text):
    clean = compose(CLEAN.encode())
    assert "name='td3'" in clean and "'max_episode_steps': 1000000}" in clean
    assert compose(text.encode()) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\n  ", "\n\t").encode(), r"(?s)mine.yaml.*Line 3 has a tab"),
        (CLEAN.replace("steps: 1", "steps:\t1").encode(), "Line 5 has a tab"),
        (CLEAN.replace("train:", "seed:\xa01\ntrain:").encode(), "Line 4 has a non-breaking"),
        (CLEAN.encode("utf-16"), "mine.yaml is not UTF-8"),
        (CLEAN.encode("latin-1"), "mine.yaml is not UTF-8"),
        (CLEAN.replace("1000000 ", "1,000,000 ").encode(), "env_steps='1,000,000': expected int"),
        (CLEAN.replace("1000000 ", "1.5 ").encode(), "env_steps=1.5: expected int"),
        ((CLEAN + "train: {}").encode(), "duplicate key train"),
        (CLEAN.partition("\n")[2].encode(), "must begin with the line # @package _global_"),
        (b"seed: 1", "must begin with the line # @package _global_"),
    ],
)
def test_a_variant_that_cannot_be_read_is_refused_with_its_cause(content, message):
    with pytest.raises(ConfigError, match=message):
        compose(content)


def test_an_agents_file_is_told_how_to_choose_a_buffer():
    (file := Path("conf/agent/mine.yaml")).parent.mkdir(parents=True)
    text = "defaults: [crossq_small, _self_, {}: uniform]\nname: mine"
    file.write_text(text.format("override /buffer"))
    with pytest.raises(ConfigError, match="agent/mine: write it as override") as refusal:
        compose_config(["agent=mine"], "conf")
    file.write_text(text.format(str(refusal.value).split(" as ")[1].removesuffix(": NAME")))
    config = compose_config(["agent=mine"], "conf")
    assert config.agent.name == "mine" and config.buffer.target.endswith("UniformBuffer")


ODD = 'my runs/it\'s "100%s" é [a]*? {b} $HOME'


@undrawn
def test_an_odd_path_serves_from_training_to_export(capsys):
    place = as_override("run_dir", ODD)
    train(place, "train.env_steps=300")
    assert result(train(place)) == result(unbroken())
    capsys.readouterr()
    assert cli("evaluate", ODD, "--json") == 0
    assert json.loads(capsys.readouterr().out)["env_steps"] == 600
    assert cli("export", ODD, "--out", f"{ODD}/out") == cli("report", ODD) == 0
    assert RunDirectory(ODD).config().run_dir == str(Path(ODD).absolute())


def test_an_odd_path_serves_worker_processes():
    run = train(*NUMPY, as_override("run_dir", ODD), "compute=local")
    assert result(run) == result(unbroken(*NUMPY))
