"""Which tuned values a config gets."""

from pathlib import Path

import pytest
import yaml
from fakes import succeeded, trained
from forked import forked_succeeds
from support import NUMPY

from rlhydra.config.composition import compose_config
from rlhydra.runs.directory import RunDirectory

FILES = {
    "agent/mysac": "defaults: [sac, _self_]\ntau: 0.5",
    "agent/grandchild": "defaults: [mysac, _self_]\ngamma: 0.5",
    "agent/mytd3": "defaults: [td3, _self_]",
    "agent/quick": "defaults: [td3, _self_]\ntau: 0.5",
    "env/heavy": "defaults: [pendulum, _self_]\nkwargs: {g: 20}",
    "env/long": "# @package _global_\ndefaults: [pendulum@env, _self_]\ntrain: {env_steps: 777}",
    "env/other": "defaults: [pendulum, _self_]\nid: Hopper-v5",
    "experiment/elsewhere": "# @package _global_\nenv: {id: Hopper-v5}",
    "env/lunarlander": "id: LunarLanderContinuous-v3",
    "env/windy": "defaults: [lunarlander, _self_]",
    "tuned/sac_dmc": "# @package _global_\nagent: {tau: 0.125}",
    "tuned/mysac_heavy": "# @package _global_\nagent: {tau: 0.25}",
}


@pytest.fixture(autouse=True)
def users_files(in_scratch_folder):
    for name, text in FILES.items():
        Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"conf/{name}.yaml").write_text(text)


def values(config):
    return config.agent.arguments["gamma"], config.agent.arguments["tau"], config.budget


TUNED, UNTUNED = (0.98, 0.01, 10_000), (0.99, 0.005, 1_000_000)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("agent=sac", TUNED),
        ("agent=mysac", (0.98, 0.5, 10_000)),
        ("agent=grandchild", (0.5, 0.5, 10_000)),
        ("agent=mysac agent.gamma=0.1", (0.1, 0.5, 10_000)),
        ("agent=mysac tuned=none", (0.99, 0.5, 1_000_000)),
        ("agent=mytd3", (0.98, 0.01, 20_000)),
        ("env=heavy", TUNED),
        ("env=long", (0.98, 0.01, 777)),
        ("agent=mysac env=heavy", (0.98, 0.25, 10_000)),
        ("env.id=Pendulum-v1", TUNED),
        ("env.id=Hopper-v5", UNTUNED),
        ("env={id:Hopper-v5}", UNTUNED),
        ("env.id=null env._target_=toy_envs.Drift", UNTUNED),
        ("env=other", UNTUNED),
        ("experiment=elsewhere", UNTUNED),
        ("agent=mysac env=heavy env.id=Hopper-v5", (0.99, 0.5, 1_000_000)),
        ("env.id=Hopper-v5 tuned=sac_pendulum", TUNED),
        ("env=dmc", (0.99, 0.125, 1_000_000)),
    ],
)
def test_tuned_values_follow_ancestry_and_never_reach_another_task(overrides, expected):
    assert values(compose_config(overrides.split(), "conf")) == expected


@pytest.mark.parametrize("env", ["lunarlander", "windy"])
def test_a_users_file_stays_in_force_when_we_add_one_of_its_name_and_gets_no_tuning_of_ours(env):
    words = ["agent=ppo", f"env={env}"]
    searched = compose_config([*words, f"hydra.searchpath=[file://{Path.cwd()}/conf]"])
    for config in (searched, compose_config(words, "conf")):
        assert config.env.id == "LunarLanderContinuous-v3"
        assert config.agent.arguments["gamma"] == 0.99
    assert compose_config([*words, "tuned=ppo_lunarlander"], "conf").train.num_envs == 16


def test_the_command_line_shows_and_sweeps_the_same_values():
    shown = yaml.safe_load(forked_succeeds("--config-dir=conf", "agent=mysac", "--cfg=job"))
    assert (shown["agent"]["gamma"], shown["agent"]["tau"]) == (0.98, 0.5)
    words = "-m --config-dir=conf agent=td3,quick env.id=Pendulum-v1,toy_envs:Drift-v0"
    words += " train.env_steps=60 train.warmup_steps=50 eval.episodes=1 compute=inprocess"
    without_tensorflow = [text for text in NUMPY if not text.startswith(("agent=", "agent.name"))]
    succeeded(trained(*words.split(), *without_tensorflow, "hydra.sweep.dir=sweep"))
    configs = [RunDirectory(path).config() for path in Path("sweep").glob("agent=*")]
    found = sorted((config.env.id[0], *values(config)[:2]) for config in configs)
    assert found == [("P", 0.98, 0.01), ("P", 0.98, 0.5), ("t", 0.99, 0.005), ("t", 0.99, 0.5)]
