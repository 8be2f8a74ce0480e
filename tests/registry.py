"""Trains PPO for a few steps on each id of Gymnasium's registry, or shows why it is refused.

python tests/registry.py [PATTERN]

Of Atari it takes one id for each way in which games are registered. Any other failure is an error.
"""

import contextlib
import importlib
import io
import multiprocessing
import re
import sys
import tempfile
from collections import Counter

import gymnasium

from rlhydra.config.composition import compose_config
from rlhydra.envs.suites import SUITES
from rlhydra.errors import ConfigError
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.runs.directory import RunDirectory

TINY = (
    "agent=ppo agent.hidden=[] agent.batch_size=8 buffer.epochs=1 train.num_envs=1"
    " train.env_steps=8 eval.episodes=1 compute=inprocess logging.tensorboard=false tuned=none"
    " train.compiler=graph"
    " env.eval_wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:3}]"
)


def ids():
    for suite in SUITES.values():
        importlib.import_module(suite.module)
    entries = ((name, str(spec.entry_point)) for name, spec in gymnasium.registry.items())
    return [
        name
        for name, entry in entries
        if not re.search("(toy|careless|faulty)_envs", entry)
        and ("ale_py" not in entry or "Pong" in name)
    ]


def config_for(name, folder):
    group = "minigrid" if re.match(SUITES["minigrid"].ids, name) else "gym"
    return compose_config([*TINY.split(), f"env={group}", f"env.id={name}", f"run_dir={folder}"])


def outcome(name):
    """`trains`, with any warning, or `refused` with the cause."""
    ids()  # which registers them
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            run_here(config_for(name, folder))
        except ConfigError as error:
            return "refused", str(error)
        return "trains", " ".join(RunDirectory(folder).manifest().warnings)


def verdict(name):
    try:
        return name, *outcome(name)
    except Exception as error:
        return name, "FAILS", repr(error)


if __name__ == "__main__":
    chosen, counts = filter(re.compile("".join(sys.argv[1:])).search, ids()), Counter()
    # A process keeps every graph that it has traced.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=40) as pool:
        for name, word, detail in pool.imap(verdict, chosen):
            counts[word] += 1
            print(name, word, detail[:300], flush=True)
    print(dict(counts))
    sys.exit(counts["FAILS"] > 0)
