"""Makes the environment that a config names."""

import functools
import importlib
import logging
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from rlhydra.backend.startup import quiet_imports
from rlhydra.config.schema import Env
from rlhydra.envs.py_environment import PyEnvironmentAdapter
from rlhydra.errors import ConfigError


class RefusedArgumentError(ConfigError):
    argument: str


def make_env(settings: Env, evaluation: bool = False) -> gymnasium.Env:
    kwargs = settings.kwargs | (settings.eval_kwargs if evaluation else {})
    make = _maker(settings)
    if "mujoco" in sys.modules:
        # Otherwise MuJoCo drops MUJOCO_LOG.TXT into the working directory.
        sys.modules["mujoco"].set_mju_user_warning(logging.getLogger(__name__).info)
    try:
        env = make(**kwargs)
    except TypeError as error:
        refused = [name for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)]
        if not refused:
            raise
        group = "kwargs" if refused[0] in settings.kwargs else "eval_kwargs"
        refusal = RefusedArgumentError(
            f"env.{group}.{refused[0]}: {settings.name} takes no such argument"
        )
        refusal.argument = refused[0]
        raise refusal from None
    if hasattr(env, "observation_spec") and not isinstance(env, gymnasium.Env):
        env = PyEnvironmentAdapter(env)
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(
            f"env._target_={settings.target} made a {type(env).__name__}, which is neither a "
            "Gymnasium environment nor a TF-Agents PyEnvironment"
        )
    for position, wrapper in enumerate(settings.wrappers):
        arguments = dict(wrapper)
        env = _find(arguments.pop("_target_"), f"env.wrappers[{position}]")(env, **arguments)
    return env


def _maker(settings: Env) -> Callable[..., Any]:
    if settings.target is not None:
        return _find(settings.target, "env._target_")
    module, _, name = settings.name.rpartition(":")
    if module:
        _import(module, f"env.id={settings.id}")
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise ConfigError(f"env.id={settings.id}: {error}") from None
    if isinstance(spec.entry_point, str):
        _import(spec.entry_point.partition(":")[0], f"env.id={settings.id}")
    return functools.partial(gymnasium.make, name, disable_env_checker=True)


def _find(target: str, key: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(".")
    found = getattr(_import(module or name, key), name, None)
    if not callable(found):
        raise ConfigError(f"{key}: {target} is no class or function")
    return found


def _import(module: str, key: str) -> Any:
    if module in sys.modules:
        return sys.modules[module]
    try:
        with quiet_imports():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and something that it imports is not
        raise ConfigError(f"{key}: no module {module!r} on Python's path") from None
