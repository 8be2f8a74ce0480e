"""Commands that go on with stored runs after our defaults have changed."""

import json
from pathlib import Path

import pytest
import yaml
from fakes import succeeded, trained
from hydra._internal.config_repository import ConfigRepository
from omegaconf import OmegaConf
from support import NUMPY, tiny_sweep

from rlhydra.config.changes import check_resumable
from rlhydra.config.composition import compose_config, composing, from_hydra
from rlhydra.config.parsing import to_plain
from rlhydra.config.stored_defaults import _announce
from rlhydra.errors import ConfigError
from rlhydra.launchers.requested_config import requested_config, runs_to_follow
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.mappings import flatten

FALLING = "train.schedules.learning_rate={values:[0.004,0.002],at:[0,100]}"
ATARI = "agent=ppo env=atari train.env_steps=2e6"
OTHER_BUFFER = {"defaults": ["crossq", "_self_", {"override /buffer@_global_.buffer": "her"}]}
IQL = "agent=iql dataset.path=x"


@pytest.fixture
def upgrade(monkeypatch):
    """Changes keys in one of our files."""

    def change(path, values):
        load = ConfigRepository.load_config

        def changed(self, config_path):
            found = load(self, config_path)
            for key in values if config_path.removesuffix(".yaml") == path else ():
                OmegaConf.update(found.config, key, values[key], merge=False)
            return found

        monkeypatch.setattr(ConfigRepository, "load_config", changed)

    return change


def asked(command, config_dir=None):
    return requested_config(["run_dir=run", *command.split()], config_dir)


def store(config):
    with (run := RunDirectory(config.run_dir)).lock.held():
        run.prepare(config)
    return run


def differences(before, after):
    old, new = (flatten(to_plain(config)) for config in (before, after))
    keys = (old.keys() | new.keys()) - {"run_dir"}
    return {key: new.get(key) for key in keys if old.get(key) != new.get(key)}


def forget_origin(run):
    """As an earlier release stored it."""
    record = json.loads(run.manifest_file.read_text())
    del record["origin"]
    run.manifest_file.write_text(json.dumps(record))


def sibling(command):
    with composing(words := command.split()) as composed:
        return from_hydra(composed, words, runs_to_follow(Path("sweep"), ["agent", "tuned"]))


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    ("command", "path", "values"),
    [
        ("agent=sac", "tuned/sac_pendulum", {"agent.gamma": 0.5, "train.warmup_steps": 10**7}),
        (ATARI, "tuned/ppo_atari", {"train.schedules": {}}),
        (ATARI, "env/atari", {"game": "Alien"}),
        ("agent=td3", "config", {"train.schedules.tau": {"values": [1], "at": [0]}}),
        ("experiment=xqc_paper", "experiment/xqc_paper", {"agent.gamma": "${agent.tau}"}),
        (f"{IQL} {FALLING}", "agent/iql", {"agent.actor_learning_rate": 0.1}),
        ("agent=crossq_small buffer.capacity=5000", "agent/crossq_small", OTHER_BUFFER),
    ],
)
def test_a_runs_command_resumes_it(command, path, values, recorded, upgrade):
    run = store(first := asked(command))
    if not recorded:
        forget_origin(run)
    upgrade(path, values)
    assert asked(command) == first
    store(asked(command))
    assert asked(command) == first
    with run.lock.held():
        run.record_failure("Before its first step, so a new run takes its place")
    with pytest.raises(ConfigError):
        check_resumable(first, asked(command))


def test_what_is_kept_is_named_and_a_schedule_still_moves_with_the_budget(upgrade, capsys):
    store(first := asked(ATARI))
    upgrade("tuned/ppo_atari", {"agent.gamma": 0.123})
    longer = asked(f"{ATARI} train.env_steps=3e6")
    assert differences(first, longer) == {
        "train.env_steps": 3_000_000,
        "train.schedules.clip.at": [0, 3_000_000],
    }
    assert capsys.readouterr().out.endswith("would differ: agent.gamma=0.99\n")


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("agent=sac agent.tau=0.2", "agent.tau"),
        ("agent=sac", "agent.tau"),
        ("agent=sac agent.tau=0.1 tuned=none", "agent.gamma"),
        ("agent=sac agent.tau=0.1 experiment=halfcheetah_fast", "env.id"),
        ("agent=td3 agent.tau=0.1", "agent.name"),
        ("agent=sac agent.tau=0.1 buffer=recent", "buffer._target_"),
        ("agent=sac agent.tau=0.1 env.kwargs.g=1", "env.kwargs.g"),
    ],
)
def test_a_command_that_says_something_else_is_refused(command, key, upgraded, upgrade):
    run = store(asked("agent=sac agent.tau=0.1"))
    if upgraded:
        upgrade("config", {"eval.num_envs": 3})
    with pytest.raises(ConfigError, match=f"  {key}: "):
        run.check_accepts(asked(command))


@pytest.mark.parametrize("edited", ["agent: {tau: 0.2}", "seed: 0"])
def test_so_is_an_edit_to_the_users_own_file(edited, upgrade):
    (file := Path("conf/experiment/mine.yaml")).parent.mkdir(parents=True)
    file.write_text("# @package _global_\nagent: {tau: 0.1}")
    run = store(asked("experiment=mine", "conf"))
    upgrade("config", {"eval.num_envs": 3})
    run.check_accepts(asked("experiment=mine", "conf"))
    file.write_text(f"# @package _global_\n{edited}")
    with pytest.raises(ConfigError, match=r"agent\.tau: 0\.1 ->"):
        run.check_accepts(asked("experiment=mine", "conf"))


@pytest.mark.parametrize(("then", "now"), [("", "recent"), ("recent", ""), ("recent", "reverb")])
def test_or_another_buffer_that_the_users_own_file_chooses(then, now, upgrade):
    def choose(buffer):
        defaults = [{"override /buffer": buffer}] * bool(buffer)
        file.write_text(f"# @package _global_\nseed: 0\ndefaults: {defaults}")

    (file := Path("conf/experiment/mine.yaml")).parent.mkdir(parents=True)
    choose(then)
    run = store(asked("experiment=mine", "conf"))
    upgrade("config", {"eval.num_envs": 3})
    run.check_accepts(asked("experiment=mine", "conf"))
    choose(now)
    with pytest.raises(ConfigError, match=r"buffer\._target_: "):
        run.check_accepts(asked("experiment=mine", "conf"))


@pytest.mark.parametrize(
    ("command", "budget"),
    [
        ("agent=dqn env=atari compute.workers=2 redact.also=[env.game]", "train.env_steps"),
        (f"{IQL} seed=3 {FALLING}", "train.updates"),
    ],
)
def test_a_folder_and_a_budget_are_enough_to_extend_a_run(command, budget):
    records = "checkpoint.policy_snapshots=true logging.every=5 logging.wandb.entity=us"
    run = store(first := asked(f"{command} train.stop_at=60000 {records}"))
    run.check_accepts(longer := asked(f"{budget}=9e7 logging.every=7"))
    expected = {budget: 90_000_000, "logging.every": 7, "train.stop_at": None}
    assert differences(first, longer) == expected


def test_but_not_one_with_a_schedule_that_ends_at_its_budget():
    store(asked(ATARI))
    with pytest.raises(ConfigError, match="clip ends at the run's budget"):
        asked("train.env_steps=3e6")


def test_a_sweeps_new_run_gets_the_old_defaults_and_all_that_follows_from_its_own_values(upgrade):
    commands = [
        f"{IQL} agent.learning_rate=0.3",
        f"{IQL} {FALLING}",
        IQL,
        "agent=xqc agent.normalize_rewards=true",
        "agent=ppo env=atari env.game=Alien",
    ]
    before = [compose_config(command.split()) for command in commands]
    for at, command in enumerate(
        [
            f"{IQL} agent.learning_rate=0.1",
            "agent=xqc agent.normalize_rewards=false",
            "agent=ppo env=atari env.game=Pong",
        ]
    ):
        store(asked(f"{command} run_dir=sweep/{at}"))
    upgrade("config", {"eval.num_envs": 3})
    assert list(map(sibling, commands)) == before
    assert sibling("agent=td3").eval.num_envs == 3


def test_an_earlier_releases_sweep_is_understood_by_its_command_and_its_folders(upgrade):
    run = store(asked("agent=td3 agent.policy_delay=5 agent.tau=0.3 run_dir=sweep/x"))
    forget_origin(run)
    run.path.rename("sweep/agent.tau=0.3,seed=0")
    description = {"format_version": 2, "arguments": ["-m", "agent=td3", "agent.policy_delay=5"]}
    Path("sweep/sweep.json").write_text(json.dumps(description))
    before = compose_config(["agent=td3"])
    upgrade("config", {"eval.num_envs": 3})
    assert sibling("agent=td3") == before
    assert sibling("agent=td3 tuned=none").eval.num_envs == 3


def test_a_sweep_gives_a_further_seed_the_values_of_the_others():
    words = (*NUMPY, "train.env_steps=120", "checkpoint.code=false")
    succeeded(trained(*tiny_sweep(*words, "seed=0")))
    [first] = map(RunDirectory, Path("sweep").glob("*seed=0"))
    values = yaml.safe_load(first.config_file.read_text())
    values["agent"]["gamma"] = 0.5
    first.config_file.write_text(yaml.safe_dump(values))
    forget_origin(first)
    description = json.loads(Path("sweep/sweep.json").read_text()) | {"format_version": 2}
    Path("sweep/sweep.json").write_text(json.dumps(description))
    for seeds in ("seed=0,1", "seed=2"):
        _announce.cache_clear()
        assert "agent.gamma=0.5" in succeeded(trained(*tiny_sweep(*words, seeds)))
    runs = map(RunDirectory, Path("sweep").glob("*seed=*"))
    assert [run.config().agent.arguments["gamma"] for run in runs] == [0.5] * 3
