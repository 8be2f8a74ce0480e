"""env.python, with real interpreters that have NumPy 2 or Gymnasium 0.29 and nothing of ours."""

import ast
import functools
import os
import sys
from collections import deque
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fakes import succeeded
from forked import forked
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, scalar_dtypes
from PIL import Image
from shortcuts import train_untraced
from support import (
    NUMPY,
    REPOSITORY,
    cli,
    collect,
    configure,
    in_background,
    make_worker,
    result,
    strays,
    tiny,
    tiny_sweep,
    train,
    unbroken,
    wait_until,
)

from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.infos import Mean
from rlhydra.envs.portable.wire import decode, encode
from rlhydra.envs.probe import inspect_env
from rlhydra.envs.remote import Host, sent_sources
from rlhydra.errors import ChangedDataError, ConfigError, WorkerError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sources import Sources

NEWEST, OLDEST = (f"{REPOSITORY}/.venv-{age}/bin/python" for age in ("newest", "oldest"))
THERE = f"env.python={NEWEST}"
LEAN = (*NUMPY, "checkpoint.code=false", "train.env_steps=300")
pytestmark = pytest.mark.skipif(not Path(NEWEST).exists(), reason="make test makes it")


def env(name):
    return "env.id=null", f"env._target_=foreign_envs.{name}"


WALK = (*LEAN, *env("Walk"))


def script(text):
    (file := Path("start it.sh")).write_text(text)
    file.chmod(0o755)
    return "env.python='./start it.sh'"


@pytest.mark.parametrize("python", [NEWEST, OLDEST], ids=["newest", "oldest"])
def test_a_run_has_the_result_that_it_has_here(python):
    settings = (
        *WALK,
        "env.kwargs={goal:[0.5,0.25],noisy:true}",
        "env.action_repeat=2",
        "env.train_wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:6}]",
        "env.info_metrics.cost=mean",
        "env.curriculum.length={values:[9,15],at:[0,200]}",
    )
    train(*settings, f"env.python={python}", "train.stop_at=180")
    run = train(*settings, f"env.python={python}")
    (weights, there), (expected, here) = result(run), result(unbroken(*settings))
    assert (weights, there[-1]) == (expected, here[-1]) and "eval/cost" in there[-1]
    assert not run.manifest().warnings
    packages = run.manifest().inputs.code[-1].packages
    assert (packages["numpy"][0], packages["env.python: numpy"][0]) == ("1", "21"[python == OLDEST])
    assert not strays()


@pytest.mark.parametrize(
    "settings", [(*env("Nested"),), (*env("Walk"), "env.extras=[where.point]")]
)
@pytest.mark.parametrize("python", [NEWEST, OLDEST], ids=["newest", "oldest"])
def test_nests_masks_and_extras_cross_unchanged_in_one_exchange_a_step(
    settings, python, monkeypatch
):
    settings = (
        *NUMPY,
        *settings,
        "+agent.traits.masks=true",
        "agent.traits.actions=[continuous,composite]",
    )
    settings += ("train.num_envs=3",)
    with closing(make_worker(*settings)) as worker:
        here = collect(worker, 12, envs=3)
    requests, send = [], Host.send
    monkeypatch.setattr(Host, "send", lambda *call: requests.append(call[1]) or send(*call))
    with closing(make_worker(*settings, f"env.python={python}")) as worker:
        requests.clear()
        there = collect(worker, 12, envs=3)
    np.testing.assert_equal([one.steps for one in there], [one.steps for one in here])
    assert requests.count("step") == 12 and requests.count("begin") == 1


def test_nothing_of_our_interpreter_leaks_in(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    open_instance(configure(*env("tell"), THERE).env, False).close()
    path, variables, modules, numpy = ast.literal_eval(Path("told.txt").read_text())
    assert numpy[0] == "2" and not {"PYTHONPATH", "XLA_FLAGS"} & variables.keys()
    assert not [entry for entry in path if entry.startswith(f"{sys.prefix}/")]
    assert not {"msgspec", "tensorflow", "yaml"} & set(modules)


def test_what_is_sent_is_python_39_and_imports_nothing_else_of_ours():
    sources = sent_sources()
    for name, source in sources.items():
        for node in ast.walk(ast.parse(source, name, feature_version=(3, 9))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rlhydra"):
                parts = {f"{node.module}.{part.name}" for part in node.names}
                assert node.module in sources or parts <= sources.keys(), f"{name}: {node.module}"
            assert getattr(node, "arg", None) != "strict", f"{name} needs Python 3.10's zip"


def test_prints_of_a_script_and_a_simulator_are_shown_and_disturb_nothing(capfd):
    through = script(f'#!/bin/sh\necho welcome; printf "no newline"\n"{NEWEST}" "$@"\n')
    with closing(make_worker(*NUMPY, *env("Loud"), through, "train.num_envs=1")) as worker:
        [loud] = collect(worker, 20)
    [quiet] = collect(make_worker(*WALK, "train.num_envs=1"), 20)
    np.testing.assert_equal(loud.steps, quiet.steps)
    printed = capfd.readouterr().err
    assert all(text in printed for text in ("welcome\nno newline", "from Python ''", "from C"))
    wait_until(lambda: not strays(), seconds=10)


def test_its_traceback_is_its_own(monkeypatch):
    monkeypatch.setenv("FAULT", "130:raise")
    with pytest.raises(WorkerError) as raised:
        train(*WALK, THERE, "env.replayable=false")
    theirs = str(raised.value).partition(f"In {THERE}:\n")[2]
    assert "foreign_envs.py" in theirs.splitlines()[1] and "rlhydra.envs" not in theirs
    assert theirs.endswith("ZeroDivisionError: the simulator broke")


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_crash_or_a_hang_costs_a_worker_and_changes_no_result(fault, monkeypatch):
    expected = result(unbroken(*WALK, "train.num_envs=1", "train.env_steps=800"))
    monkeypatch.setenv("FAULT", f"750:{fault}")  # the trials before a run make fewer steps
    placed = ("compute=local", "compute.worker_timeout=3" if fault == "hang" else "seed=0")
    assert (
        result(train(*WALK, THERE, *placed, "train.num_envs=1", "train.env_steps=800")) == expected
    )
    assert Path("struck").exists()
    wait_until(lambda: not strays(), seconds=10)


def test_a_simulator_that_hangs_does_not_outlive_a_killed_run():
    with in_background(*tiny(*WALK, THERE), FAULT="5:hang"):
        wait_until(Path("struck").exists)
    wait_until(lambda: not strays(), seconds=10)


def test_its_data_and_the_code_that_only_it_finds_are_inputs():
    Path("goal.txt").write_text("0.5")
    Path("elsewhere").mkdir()
    (module := Path("elsewhere/theirs.py")).write_text("from foreign_envs import Reading")
    through = script(f'#!/bin/sh\nPYTHONPATH=elsewhere exec "{NEWEST}" "$@"\n')
    settings = (*LEAN, "env.id=null", "env._target_=theirs.Reading", through)
    run = train(*settings, "train.stop_at=140")
    assert run.manifest().inputs.data.keys() == {
        "./goal.txt",
        "./elsewhere/theirs.py",
        "./start it.sh",
    }
    module.write_text("from foreign_envs import Walk as Reading")
    with pytest.raises(ChangedDataError, match=r"elsewhere/theirs\.py: has changed"):
        train(*settings)


def test_a_sweeps_runs_use_the_code_that_they_were_submitted_with():
    # The module spoils its own file once a run has imported it, so the second needs the snapshot.
    Path("own.py").write_text(
        "import os, pathlib\nfrom foreign_envs import Walk\n"
        "if os.path.exists('sweep'): os.system('echo raise SystemExit > own.py')\n"
    )
    settings = (*WALK, "env._target_=own.Walk", THERE, "checkpoint.code=true", "compute.cores=64")
    succeeded(forked(*tiny_sweep(*settings, "seed=0,1")))
    assert "SystemExit" in Path("own.py").read_text()
    [first] = Path("sweep").glob("*seed=0")
    assert result(RunDirectory(first)) == result(unbroken(*WALK))


def test_a_run_is_evaluated_filmed_and_collected_from_there():
    run = train_untraced(*env("Walk"), THERE, "train.env_steps=300")
    assert cli("evaluate", run.path, "--episodes=1", "--video=walk.gif") == 0
    with Image.open("walk.gif") as video:
        assert video.size == (8, 8) and video.n_frames > 2
    assert cli("collect", run.path, "--steps=30", "--out=data-v0") == 0
    assert not strays()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.python=nowhere/python"], "there is no such program"),
        ([f"env.python={Path(NEWEST).parents[1]}"], "did you mean .*bin/python"),
        (["env.python=/bin/true"], "exited with code 0 before it ran anything"),
        ([THERE, "env._target_=absent.Env"], "no module 'absent'"),
        ([THERE, "env.kwargs.colour=1"], "env.kwargs.colour: Walk takes no such argument"),
        ([THERE, *env("Talking")], "no agent can observe Text"),
    ],
)
def test_what_cannot_work_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        inspect_env(configure(*WALK, *settings))
    assert not strays()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'#!/bin/sh\nexec "{NEWEST}" -S "$@"', "cannot import Gymnasium"),
        (f'exec "{NEWEST}" "$@"', "must begin with a line such as #!/bin/sh"),
    ],
    ids=["no Gymnasium", "no first line"],
)
def test_so_is_a_script_that_cannot(text, message):
    with pytest.raises(ConfigError, match=message):
        inspect_env(configure(*WALK, script(text)))


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | arrays(scalar_dtypes().filter(lambda kind: kind.kind in "biufc"), (2, 1)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers(), inner),
    max_leaves=8,
)


@given(PLAIN)
def test_plain_data_crosses_as_it_is(value):
    assert repr(decode(encode(value))) == repr(value)


def test_so_do_spaces_and_numbers_of_a_subclass_and_any_other_object_as_its_text():
    parts = [spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.MultiBinary([2, 2])]
    space = spaces.Dict(a=spaces.Tuple(parts), b=spaces.Box(0, 9, (2,), np.uint8))
    (mean := Mean(0.5)).steps = 3
    sent = [space, np.float32(0.1), deque([1], 4), np.str_("a"), mean, functools]
    *same, mean, foreign = decode(encode(sent))
    assert same == sent[:4] and type(same[1]) is np.float32 and same[2].maxlen == 4
    assert (mean, mean.steps) == (0.5, 3) and repr(foreign) == repr(functools)


def test_a_module_in_later_syntax_is_followed_to_its_imports_and_its_comments_do_not_count():
    def syntax(text):
        Path("later.py").write_text(f"import helper\ntype Pair[T] = tuple[T, T]\n{text}\n")
        return Sources(["."]).add({"env": {"_target_": "later.Env"}}).syntax()

    Path("helper.py").write_text("")
    assert syntax("a = 1") == syntax("# why\n\na  =  1  # so") != syntax("a = 2")
    assert syntax("").keys() == {"later.py", "helper.py"}
