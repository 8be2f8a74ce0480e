"""Hydra's own keys, callbacks and plugins work as in any of its apps, or are refused by name."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from forked import forked, forked_succeeds
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import NUMPY, OWN_ENV, configure, tiny, tiny_sweep

from rlhydra.backend.hydra_patches import mend_sorted_ranges
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import runs_in

BRIEF = ("train.env_steps=20", "train.warmup_steps=10", "eval.episodes=1")
SHORT = (*NUMPY, *BRIEF)
FILES = {
    "hooks.py": """
import json
from hydra.experimental.callback import Callback
def note(*words):
    with open("heard", "a") as file:
        print(json.dumps(words), file=file)
class Ends(Callback):
    def on_run_end(self, config, **more): note("run")
    def on_multirun_end(self, config, **more): note("multirun")
class Jobs(Ends):
    def on_job_end(self, config, job_return, **more):
        note(job_return.status.name, str(job_return._return_value))
""",
    "own_env.py": """
import os, toy_envs
class Own(toy_envs.Drift):
    def __init__(self, fails=False):
        super().__init__(length=1, bonus=float(os.environ["BONUS"]))
        self.fails = fails
    def step(self, action):
        assert not self.fails, "it broke"
        return self.observe(), self.bonus, True, False, {}
""",
}
ENDS, JOBS = (f"+hydra.callbacks.mine._target_=hooks.{name}" for name in ("Ends", "Jobs"))
PAID = (*OWN_ENV, "+hydra.job.env_set.BONUS=7")


@pytest.fixture(autouse=True)
def users_files():
    for name, text in FILES.items():
        Path(name).write_text(text)


def heard():
    return [json.loads(line) for line in Path("heard").read_text().splitlines()]


def test_a_run_takes_its_folder_and_variables_and_tells_callbacks_its_score():
    forked_succeeds(
        *tiny(*SHORT, *PAID, JOBS, "run_dir=null", "hydra.run.dir=mine", "compute=local")
    )
    assert heard() == [["COMPLETED", "7.0"], ["run"]]
    assert RunDirectory("mine").manifest().eval_return == 7 and not Path("outputs").exists()


def test_evaluate_sets_a_runs_variables():
    forked_succeeds(*tiny(*BRIEF, *PAID))
    assert json.loads(forked_succeeds("evaluate", "run", "--json", module="rlhydra"))["mean"] == 7


def test_callbacks_hear_of_a_failure():
    assert forked(*tiny(*BRIEF, JOBS, "agent.gamma=2")).returncode == 2
    [(status, error), end] = heard()
    assert status == "FAILED" and "agent.gamma" in error and end == ["run"]


def test_a_grid_takes_its_subfolders_and_variables():
    subdir = "hydra.sweep.subdir='${hydra.job.num}-${seed}'"
    words = [*SHORT, *OWN_ENV, "+hydra.job.env_set.BONUS=${seed}", ENDS, subdir, "seed=3,5"]
    forked_succeeds(*tiny_sweep(*words))
    scores = {run.path.name: run.manifest().eval_return for run in runs_in(Path("sweep"))}
    assert scores == {"0-3": 3, "1-5": 5} and heard() == [["multirun"]]


def test_another_sweeper_gets_each_score_and_each_failure():
    done = forked(
        *tiny_sweep(*SHORT, *PAID, JOBS, "hydra/sweeper=basic", "env.kwargs.fails=false,true")
    )
    first, second = heard()
    assert first == ["COMPLETED", "7.0"] and second[0] == "FAILED" and "it broke" in second[1]
    assert done.returncode and RunDirectory("sweep/0").manifest().finished


def test_a_submitit_job_whose_run_fails_exits_with_an_error():
    words = [*SHORT, "hydra/launcher=submitit_local", "seed=0", "hydra.launcher.timeout_min=5"]
    assert forked(*tiny_sweep(*words), FAULT="5:raise").returncode == 1
    [log] = Path("sweep/.submitit").glob("*/*_0_log.out")
    job = [sys.executable, "-m", "submitit.core._submit", "sweep/.submitit/%j"]
    variables = {"SUBMITIT_EXECUTOR": "local", "SUBMITIT_LOCAL_JOB_ID": log.parent.name}
    again = subprocess.run(
        job, env=os.environ | variables | {"FAULT": "5:raise"}, capture_output=True
    )
    assert b"Job completed successfully" in again.stdout and again.returncode == 1


@pytest.mark.parametrize(
    ("words", "key"),
    [
        (tiny("hydra.run.dir=mine"), "hydra.run.dir=.* and run_dir=run differ"),
        (tiny("hydra.sweep.dir=mine"), "hydra.sweep.dir: .* unless you add -m"),
        (tiny("compute=slurm", ENDS), "hydra.callbacks.mine: .*compute.wait=true"),
        (tiny("hydra.output_subdir=conf"), "hydra.output_subdir: "),
        (
            tiny_sweep("hydra/sweeper=basic", "env.kwargs.token=abc"),
            "env.kwargs.token: Hydra's own",
        ),
        (
            tiny_sweep("hydra/sweeper=basic", "hydra.sweep.dir=."),
            "hydra.sweep.dir: .*multirun.yaml",
        ),
        (tiny_sweep(JOBS), "hydra.callbacks.mine: .*hydra/sweeper=basic"),
        (tiny_sweep("hydra.run.dir=mine"), "hydra.run.dir: .*hydra.sweep.dir"),
        (tiny_sweep("hydra.sweep.subdir=a/b"), "hydra.sweep.subdir: 'a/b'"),
        (
            tiny_sweep("hydra/sweeper=tune", "agent.tau=.1,.2", "hydra.sweep.subdir=a"),
            "hydra.sweep.subdir",
        ),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(words, key):
    Path("multirun.yaml").write_text("mine")
    done = forked(*words)
    assert done.returncode == 2 and re.search(f"Error: {key}", done.stderr), done.stderr
    assert set(os.listdir()) - {"__pycache__", "heard"} == {*FILES, "multirun.yaml"}  # noqa: PTH208


@pytest.mark.parametrize(
    "override",
    [
        "hydra.job.chdir=true",
        "hydra.verbose=true",
        "hydra.output_subdir=a",
        "hydra/job_logging=default",
        ENDS,
    ],
)
def test_python_refuses_what_only_the_command_can_do(override):
    with pytest.raises(ConfigError, match=override.lstrip("+")[:13]):
        configure(override)


def test_python_takes_the_folder_and_the_variables():
    config = configure("run_dir=null", "hydra.run.dir=mine", "hydra.job.env_set.A=1")
    assert (config.run_dir, config.env_set) == ("mine", {"A": "1"})


@pytest.mark.parametrize("start", ["rlhydra train", "python -m rlhydra.train"])
def test_bash_completes_keys_and_choices(start):
    script = f'eval "$({sys.executable} -m rlhydra train -sc install=bash)"\n'
    script += f"function=$(complete -p {start.split()[0]} | sed 's/.*-F //; s/ .*//')\n"
    script += f'COMP_LINE="{start} agent=td3 agent.gam"; $function; echo ${{COMPREPLY[@]}}\n'
    script += f'COMP_LINE="{start} env=half"; $function; echo ${{COMPREPLY[@]}}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["agent.gamma=", "env=halfcheetah"], done.stderr


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("sort(range(0.1,0.45,0.2),reverse=true)", [0.3, 0.1]),
        ("sort(range(0,10,3),reverse=true)", [9, 6, 3, 0]),
        ("sort(range(10,0,-3))", [1, 4, 7, 10]),
        ("sort(range(3))", [0, 1, 2]),
        ("sort(1,3,2,reverse=true)", [3, 2, 1]),
    ],
)
def test_a_sorted_range_has_the_values_of_the_range(text, values):
    mend_sorted_ranges()
    assert list(OverridesParser.create().parse_override(f"x={text}").sweep_iterator()) == values


def test_the_command_sorts_them_so():
    words = [
        "compute=slurm",
        "compute.dry_run=true",
        "agent.tau=sort(range(0.1,0.45,0.2),reverse=true)",
    ]
    done = forked(*tiny_sweep(*words, "hydra.sweep.subdir='/${agent.tau}'"))
    assert "'/0.3' cannot be" in done.stderr
