"""The multi-agent particle environments, from mpe2."""

import importlib
import pkgutil
from typing import Any

import mpe2

from rlhydra.errors import ConfigError


def make(task: str, **options: Any) -> Any:
    """`task` is a name such as simple_spread, without its version. `options` are the task's."""
    found = (module.name.rpartition("_v") for module in pkgutil.iter_modules(mpe2.__path__))
    versions = {name: version for name, _, version in found if version.isdigit()}
    if task not in versions:
        raise ConfigError(f"env.task={task}: there are {', '.join(versions)}")
    return importlib.import_module(f"mpe2.{task}_v{versions[task]}").parallel_env(**options)
