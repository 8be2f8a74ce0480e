"""Makes the environment that a config names."""

import importlib
import logging
import sys

import gymnasium
from hydra.utils import get_object

from rlhydra.config.schema import Env
from rlhydra.errors import ConfigError
from rlhydra.imports import quiet_imports


def make_env(settings: Env, evaluation: bool = False) -> gymnasium.Env:
    kwargs = settings.kwargs | (settings.eval_kwargs if evaluation else {})
    spec = _find_spec(settings.id)
    if "mujoco" in sys.modules or "mujoco" in str(spec.entry_point):
        _redirect_mujoco_warnings()
    try:
        env = gymnasium.make(spec.id, disable_env_checker=True, **kwargs)
    except TypeError as error:
        refused = [name for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)]
        if not refused:
            raise
        group = "kwargs" if refused[0] in settings.kwargs else "eval_kwargs"
        raise ConfigError(
            f"env.{group}.{refused[0]}: {settings.id} takes no such argument"
        ) from None
    for position, wrapper in enumerate(settings.wrappers):
        arguments = dict(wrapper)
        target = arguments.pop("_target_")
        try:
            wrap = get_object(target)
        except (ImportError, ValueError):
            raise ConfigError(f"env.wrappers[{position}]: cannot import {target}") from None
        env = wrap(env, **arguments)
    return env


def _find_spec(env_id: str) -> gymnasium.envs.registration.EnvSpec:
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            with quiet_imports():
                importlib.import_module(module)
        return gymnasium.spec(name)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and something that it imports is not
        raise ConfigError(f"env.id={env_id}: no module {module!r} on Python's path") from None
    except gymnasium.error.Error as error:
        raise ConfigError(f"env.id={env_id}: {error}") from None


def _redirect_mujoco_warnings() -> None:
    # Otherwise MuJoCo drops MUJOCO_LOG.TXT into the working directory.
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger(__name__).info)
