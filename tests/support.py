"""Ways to start tiny runs and to look at what they left."""

import atexit
import contextlib
import functools
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import tensorflow as tf
from logged_data import d4rl_arrays, write_npz
from quick_config import quickly_composed
from tf_agents.trajectories import PolicyStep, TimeStep, Transition

import rlhydra
from rlhydra.backend.startup import environment_kept
from rlhydra.building.agent import build_agent
from rlhydra.cli.main import main
from rlhydra.envs.columns import by_number
from rlhydra.envs.episodes import EnvState, Segment
from rlhydra.envs.opening import recipe_for
from rlhydra.envs.portable import factory
from rlhydra.envs.probe import probe
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import read_rows
from rlhydra.seeding import evaluation_episode_seed
from rlhydra.system.locks import Lock
from rlhydra.workers.messages import Block, Collect
from rlhydra.workers.worker import Worker

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parent
AGENT_FILES = {path.stem: path.read_text() for path in sorted(REPOSITORY.glob("conf/agent/*.yaml"))}
AGENTS = [name for name, text in AGENT_FILES.items() if "_target_" in text]  # with code of its own
OFFLINE = [name for name in AGENTS if "regime/offline" in AGENT_FILES[name]]
BY_VALUES = ("dqn", "pqn", "qrdqn", "rainbow")  # which have no actor, and act by choice
ON_ROLLOUTS = ("ppo", "pqn", "ppo_lagrangian")
RECURRENT = ("agent.recurrent=true", "agent.memory_size=8", "agent.sequence_length=8")
TINY = [
    "env=gym",
    "env.id=toy_envs:Drift-v0",
    "agent.hidden=[16]",
    "agent.batch_size=16",
    "train.env_steps=600",
    "train.warmup_steps=100",
    "train.num_envs=2",
    "train.steps_per_iteration=20",
    "train.compiler=graph",  # compiling takes longer than such a run; test_compilers.py has XLA
    "eval.every=300",
    "eval.episodes=3",
    "logging.every=100",
    "compute=inprocess",
    "run_dir=run",
]

# For tests of all that lies around the agent. Its runs start in a second, without TensorFlow.
NUMPY = (
    "agent._target_=numpy_agent.NumpyAgent",
    "+agent.traits.tensorflow=false",
    "agent=td3",
    "agent.name=numpy",
    "logging.tensorboard=false",
)


def tiny(*overrides):
    """TINY, with later overrides replacing earlier ones of the same key."""
    return list({text.partition("=")[0]: text for text in [*TINY, *overrides]}.values())


def tiny_sweep(*overrides):
    return [
        "-m",
        *(text for text in tiny("hydra.sweep.dir=sweep", *overrides) if text != "run_dir=run"),
    ]


def configure(*overrides):
    return quickly_composed(tiny(*overrides))


@functools.cache
def shared_folder():
    """One for all of a test run's processes. The first of them to ask makes and removes it."""
    if "RLHYDRA_TESTS_SHARE" not in os.environ:
        os.environ["RLHYDRA_TESTS_SHARE"] = folder = tempfile.mkdtemp(prefix="rlhydra-tests-")
        atexit.register(shutil.rmtree, folder)
        write_npz(d4rl_arrays(), f"{folder}/data.npz")
    return Path(os.environ["RLHYDRA_TESTS_SHARE"])


@functools.cache
def fitted(name):
    """Overrides that suit TINY to an agent, by what its YAML says."""
    agent = quickly_composed(
        [f"agent={name}", *(["dataset.path=x"] if name in OFFLINE else [])]
    ).agent
    overrides = [f"agent={name}", "train.steps_per_iteration=100"]
    if agent.traits.on_policy:
        overrides.append("train.warmup_steps=0")
    if "continuous" not in agent.traits.actions:
        overrides.append("env.id=toy_envs:DriftByChoice-v0")
    if "cost_limit" in agent.arguments:
        overrides.append("env.wrappers=[{_target_:toy_envs.Costly}]")
    if name in OFFLINE:
        overrides += ["train.env_steps=0", "train.warmup_steps=0", "train.updates=600"]
        overrides.append(f"dataset.path={shared_folder()}/data.npz")
    small = {"renorm_warmup": 50, "behaviour_updates": 200, "actor_warmup": 50, "quantiles": 5}
    small |= {key: "[16]" for key in agent.arguments if key.endswith("_hidden")}
    overrides += [f"agent.{key}={value}" for key, value in small.items() if key in agent.arguments]
    return tuple(overrides)


def train(*overrides, exit_code=0, base=None):
    config = quickly_composed(base or tiny(*overrides), resuming=True)
    assert run_here(config) == exit_code
    return RunDirectory(config.run_dir)


def unbroken(*overrides):
    """A finished run to compare others with, which is made only once. Do not change it."""
    run = RunDirectory(shared_folder() / hashlib.sha256(repr(overrides).encode()).hexdigest()[:16])
    with Lock(run.path.with_suffix(".lock")).held(patience=300):
        if not run.exists():
            assert "FAULT" not in os.environ
            train(*overrides, f"run_dir={run.path}")
    return run


@contextlib.contextmanager
def with_variables(variables):
    """`mock.patch.dict` would empty and refill the environment, which can crash a C thread."""
    with environment_kept():
        os.environ.update(variables)
        yield


def command(*arguments, module="rlhydra.train", prefix=(), **variables):
    return subprocess.run(
        [*prefix, sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )


def succeeds(*arguments, **options):
    done = command(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cli(*arguments):
    """The `rlhydra` command in this process, which spares TensorFlow's start; its exit code."""
    with (
        mock.patch.object(sys, "argv", ["rlhydra", *map(str, arguments)]),
        mock.patch.object(sys, "path", list(sys.path)),
        pytest.raises(SystemExit) as leaving,
    ):
        main()
    return leaving.value.code


def isolated(kind):
    """The words that give a command a namespace of its own, such as --net."""
    words = ["unshare", "--user", "--map-root-user", kind]
    if not shutil.which("ip") or subprocess.run([*words, "true"]).returncode:
        pytest.skip("needs iproute2 and user namespaces")
    return words


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def status(directory, **options):
    """With options, which are those of `command`, it takes a process of its own."""
    if options:
        return json.loads(succeeds("status", directory, "--json", module="rlhydra", **options))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli("status", directory, "--json") == 0
    return json.loads(printed.getvalue())


def states(directory, **options):
    return [run["status"] for run in status(directory, **options)]


@contextlib.contextmanager
def in_background(*arguments, **variables):
    line = [sys.executable, "-m", "rlhydra.train", *arguments]
    with subprocess.Popen(line, env=os.environ | variables) as process:
        try:
            yield process
        finally:
            process.kill()


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def rows(run):
    return read_rows(run.metrics_file)


def result(run):
    """Everything about a finished run that must not depend on timing."""
    manifest = run.manifest()
    assert manifest.status == "finished", manifest
    timeless = [
        {key: value for key, value in row.items() if not key.startswith(("seconds", "speed/"))}
        for row in rows(run)
    ]
    return manifest.weights_sha256, timeless


def make_env(settings, evaluation=False):
    return factory.make_env(recipe_for(settings, evaluation))


def make_worker(*overrides):
    config = configure(*overrides)
    return Worker(config, probe(config), 0, lambda: None)


def make_agent(*overrides):
    config = configure(*overrides)
    return build_agent(config, probe(config))


def make_batch(seed, discrete=False):
    rng = np.random.default_rng(seed)
    now, action, then = tf.constant(rng.uniform(-1, 1, (3, 16, 2)), tf.float32)
    kind, reward = tf.ones(16, tf.int32), tf.constant(rng.normal(size=16), tf.float32)
    discount = tf.constant(rng.choice([0, 0.5, 1], 16), tf.float32)
    return Transition(
        TimeStep(kind, reward * 0, discount * 0 + 1, now),
        PolicyStep(tf.constant(rng.integers(4, size=16), tf.int32) if discrete else action),
        TimeStep(kind, reward, discount, then),
    )


def segment_of(observation, action, reward, next_observation, first, terminated, truncated):
    steps = by_number("observation", observation) | by_number("next_observation", next_observation)
    flags = {"first": first, "terminated": terminated, "truncated": truncated}
    return Segment(steps | {"action": action, "reward": reward} | flags)


def minibatches(buffer, arrays):
    """What each update sees of arrays that a buffer has gathered."""
    tensors = {
        n: tf.constant(np.asarray(arrays[n], s.dtype.as_numpy_dtype))
        for n, s in buffer.specs.items()
    }
    updates = range(len(arrays["reward"]))
    return [buffer.batch({name: values[at] for name, values in tensors.items()}) for at in updates]


def collect(worker, steps, iteration=0, envs=1, weights=None):
    """One segment for each environment; of random actions, unless there are weights."""
    states = [EnvState() for _ in range(envs)]
    block = worker.serve(
        Collect(iteration, iteration * steps * envs, steps, False, weights, weights is None, states)
    )
    assert isinstance(block, Block), block
    return block.segments


def replayed_return(run, folder=None):
    """What a saved policy earns on the run's evaluation episodes, through the public interface."""
    config, policy = run.config(), rlhydra.load_policy(folder or run.path)
    env, total = make_env(config.env, evaluation=True), 0
    for episode in range(config.eval.episodes):
        observation, over = env.reset(seed=evaluation_episode_seed(config.seed, episode))[0], False
        policy.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, over = total + reward, terminated or truncated
    return total / config.eval.episodes


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.2)
    return value


def strays():
    """Live processes, other than this one, that were started in the test's folder."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(Path.cwd()) and process.pid != os.getpid()
    ]


OWN_ENV = ("env.id=null", "env._target_=own_env.Own")


def write_own_env(bonus=0):
    """A user's module in the working directory. Without a bonus it is TINY's environment."""
    Path("own_env.py").write_text(
        f"import toy_envs\nBONUS = {bonus}\n"
        "class Own(toy_envs.Drift):\n"
        "    def __init__(self): super().__init__(bonus=BONUS)\n"
    )
