"""Short runs on the environments of careless_envs.py."""

import shutil
import signal

from support import (
    TESTS,
    configure,
    fitted,
    tiny,
    train,
    unbroken,
)
from warm_start import exit_code

from rlhydra.envs.probe import inspect_env
from rlhydra.runs.directory import RunDirectory

MARKED = "env.eval_kwargs.evaluation=true"


def env(name, **kwargs):
    keys = (f"env.kwargs.{key}={value}".replace(" ", "") for key, value in kwargs.items())
    return (f"env.id=careless_envs:{name}-v0", *keys)


def warnings_of(*settings):
    return inspect_env(configure(*settings)).warnings


def killed_and_resumed(*settings, at, then=()):
    arguments = tiny(*settings, MARKED, "checkpoint.every_seconds=0")
    assert exit_code(*arguments, FAULT=f"{at}:self-SIGKILL") == -signal.SIGKILL
    return train(*settings, MARKED, *then)


def stored_run(name):
    """A copy of one that an earlier release made, which spares training a policy."""
    return RunDirectory(shutil.copytree(TESTS / "stored/c98741b" / name, f"stored_{name}"))


def masked_run():
    """A policy that has learned a task whose observation holds its mask."""
    quick = ("agent.learning_rate=3e-2", "agent.gamma=0.3", "train.env_steps=1000", "eval.every=0")
    return unbroken(*fitted("pqn"), *quick, *env("Masked", form="observation"))
