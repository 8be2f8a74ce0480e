"""Shims: Hydra takes sweepers from this namespace only, and imports it for every Hydra app."""

import importlib
import sys
from typing import Any

from hydra.plugins.sweeper import Sweeper


class _Forwarding:
    module: str

    def __init__(self, params: dict[str, str] | None, **settings: Any) -> None:
        self._params = [f"{key}={value}" for key, value in (params or {}).items()]
        self._settings = settings

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._hydra = (hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        from rlhydra.launchers.sweeps.planning import Planner

        planner = Planner(*self._hydra, self._params + arguments)
        if exit_code := importlib.import_module(self.module).sweep(planner, self._settings):
            sys.exit(exit_code)


class GridSweeper(_Forwarding, Sweeper):
    module = "rlhydra.launchers.sweeps.grid"


class TuneSweeper(_Forwarding, Sweeper):
    module = "rlhydra.launchers.sweeps.search"


class PbtSweeper(_Forwarding, Sweeper):
    module = "rlhydra.launchers.sweeps.pbt"
