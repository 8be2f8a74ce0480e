import re
import sys

import pytest
import yaml
from forked import forked
from support import AGENT_FILES, OFFLINE, REPOSITORY, command, configure

from rlhydra.config.changes import check_resumable
from rlhydra.config.composition import compose_config
from rlhydra.config.parsing import parse, to_plain
from rlhydra.errors import ConfigError

YAML_FILES = [REPOSITORY / "conf/config.yaml", *sorted(REPOSITORY.glob("conf/*/*.yaml"))]
CHOICES = {  # files that need more than their own name
    "conf/config": "",
    "env/minigrid": "env=minigrid env.id=X",
    "env/fetch": "env=fetch env.id=X",
    "env/gym": "env=gym env.id=X",
    "env/none": "env=none agent=bc",
    "buffer/rollout": "agent=ppo",
    "buffer/dataset": "agent=bc",
    "regime/offline": "agent=bc",
    "experiment/rlpd": "experiment=rlpd dataset.path=x",
    "experiment/brac_dual": "experiment=brac_dual dataset.path=x",
}


@pytest.mark.parametrize("path", YAML_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_config_composes_and_explains_its_keys(path):
    group, name = path.parent.name, path.stem
    overrides = CHOICES.get(f"{group}/{name}", f"{group}={name}").split()
    if group == "tuned" and name != "none":
        agent = max((agent for agent in AGENT_FILES if name.startswith(f"{agent}_")), key=len)
        env = name.removeprefix(f"{agent}_")
        overrides = [f"agent={agent}", *CHOICES.get(f"env/{env}", f"env={env}").split()]
    if {f"agent={agent}" for agent in OFFLINE} & set(overrides):
        overrides.append("dataset.path=x")
    config = compose_config(overrides)
    if group == "tuned" and name != "none":
        assert config != compose_config([*overrides, "tuned=none"])
    assert parse(yaml.safe_load(yaml.safe_dump(to_plain(config)))) == config
    ours = path.read_text().partition("\nhydra:")[0]
    assert [line for line in re.findall(r"(?m)^ *\w+: .*", ours) if "#" not in line] == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.gama=0.9", "agent.gama: no such key; did you mean agent.gamma?"),
        ("+agent.gama=0.9", "agent.gama: no such key; did you mean agent.gamma?"),
        ("+train.envsteps=9", "train.envsteps: no such key; did you mean train.env_steps?"),
        ("sed=1", "sed: no such key; did you mean seed?"),
        ("agent=sax", "agent=sax: no such choice; there are"),
        ("tuned=sac_pendulm", "tuned=sac_pendulm: no such choice"),
        ("agent.gamma=1.5", "agent.gamma=1.5: expected float <= 1.0"),
        ("agent.gamma=nan", "agent.gamma=nan"),
        ("agent.learning_rate=inf", "agent.learning_rate=inf"),
        ("agent.learning_rate=fast", "agent.learning_rate='fast': expected float"),
        ("agent.hidden=[64,0]", "agent.hidden[1]: expected int >= 1"),
        ("agent.batch_size=true", "agent.batch_size=True: expected int"),
        ("train.env_steps=2500.5", "train.env_steps=2500.5: expected int"),
        ("train.env_steps=100", "train.env_steps=100 ends before the first update"),
        ("seed=-1", "seed=-1: expected int >= 0"),
        ("seed=${nowhere}", "seed: Interpolation key 'nowhere' not found"),
        ("buffer.capacity=10", "buffer.capacity=10 cannot hold agent.batch_size"),
        ("compute.workers=3", "train.num_envs=2 leaves some of compute.workers=3"),
        ("agent._target_=nowhere.Agent", "agent._target_: there is no module 'nowhere'"),
        ("~agent.tau", "agent.tau: needs a value"),
        ("env.id=null", "env.id: needs a value"),
        ("env.wrappers=[{size:1}]", "env.wrappers[0]: needs a _target_"),
        ("seed=[", "seed=[: not a valid override"),
        ("run_dir=a/seed=1", """quote it for Hydra and for the shell: 'run_dir="a/seed=1"'"""),
        ("network.activation=gleu", "network.activation='gleu': expected one of elu, gelu,"),
        ("agent.hidden=[100000,100000]", "agent.hidden=[100000, 100000]: makes some 10,020,"),
        ("eval.episodes=1e9", "eval.episodes=1,000,000,000: the limit is 100,000"),
    ],
)
def test_a_bad_override_gets_one_line_that_names_the_key(override, message):
    with pytest.raises(ConfigError) as raised:
        configure(override)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("value", ["-2", "100000"])
def test_a_bad_value_that_other_keys_copy_is_blamed_on_the_key_that_was_typed(value):
    with pytest.raises(ConfigError, match=r"^compute\.workers="):
        compose_config([f"compute.workers={value}"])


@pytest.mark.parametrize(
    "sweep", ["seed=range(1000000)", "seed=shuffle(range(1e12))", "seed=range(200) +x=range(200)"]
)
def test_a_sweep_of_too_many_runs_is_refused(sweep):
    done = forked("-m", *sweep.split())
    assert done.returncode == 2
    assert re.fullmatch(r"Error: seed.*: a sweep may have at most 20,000 runs\n", done.stderr)


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000"])
def test_a_count_may_be_written_as_people_write_it(text):
    config = configure(f"train.env_steps={text}", f"buffer.capacity={text}")
    assert (
        repr((config.train.env_steps, config.buffer.arguments["capacity"])) == "(1000000, 1000000)"
    )


@pytest.mark.parametrize("argument", ["agent.gamma=2", "agent.gama=2", "env=gym", "--help"])
def test_errors_and_help_need_no_tensorflow_and_leave_nothing(argument, tmp_path):
    done = command(argument, PYTHONPROFILEIMPORTTIME="1", PYTHONPATH=":".join(sys.path))
    assert done.returncode == (0 if argument == "--help" else 2)
    assert "hydra" in done.stderr
    assert "tensorflow" not in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_resuming_allows_a_larger_budget_and_other_placement_or_logging():
    changes = [
        "train.env_steps=700",
        "compute=local",
        "logging.every=7",
        "checkpoint.every_seconds=1",
    ]
    check_resumable(configure(), configure(*changes))
    with pytest.raises(ConfigError) as raised:
        check_resumable(configure(), configure(*changes, "seed=1", "env.kwargs.length=5"))
    assert re.findall(r"  (\S+): (.*)", str(raised.value)) == [
        ("env.kwargs.length", "unset -> 5"),
        ("seed", "0 -> 1"),
    ]
    with pytest.raises(ConfigError, match=r"train.env_steps: 600 -> 500"):
        check_resumable(configure(), configure("train.env_steps=500"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('compute.partition="a\nb"', "compute.partition="),
        ("compute.sbatch.array=1-5", "compute.sbatch.array: rlhydra relies on its own value"),
        ("compute.worker_job.time_minutes=2", "compute.worker_job.time_minutes=2 leaves no time"),
    ],
)
def test_a_job_that_could_not_work_is_refused(override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        configure("compute=slurm_distributed", override)


def test_a_users_file_takes_the_place_of_ours_but_never_of_the_primary_config(tmp_path):
    (tmp_path / "mine/env").mkdir(parents=True)
    (tmp_path / "mine/env/pendulum.yaml").write_text("id: Mine-v0")
    (tmp_path / "mine/config.yaml").write_text("seed: 5")
    config = compose_config([], "mine")
    assert (config.env.id, config.seed, config.budget) == ("Mine-v0", 0, 1_000_000)


def test_a_users_file_that_derives_from_its_own_name_is_told_so(tmp_path):
    (tmp_path / "mine/agent").mkdir(parents=True)
    (tmp_path / "mine/agent/sac.yaml").write_text("defaults: [sac, _self_]\ngamma: 0.5")
    with pytest.raises(ConfigError, match=r"agent/sac\.yaml .* another name"):
        compose_config([], "mine")
