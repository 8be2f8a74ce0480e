"""Fast, exactly resumable reinforcement-learning experiments."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlhydra.agents.base import Agent
    from rlhydra.analysis.frame import load_results
    from rlhydra.analysis.report import report
    from rlhydra.engine.callbacks import Callback, LiveRun
    from rlhydra.launchers.api import run, sweep
    from rlhydra.policies.loading import load_policy
    from rlhydra.tools.agents import load_agent
    from rlhydra.tools.checking.checks import CheckError, check
    from rlhydra.tools.functions import collect, evaluate, export

__all__ = [
    "Agent",
    "Callback",
    "CheckError",
    "LiveRun",
    "check",
    "collect",
    "evaluate",
    "export",
    "load_agent",
    "load_policy",
    "load_results",
    "report",
    "run",
    "sweep",
]
_HOMES = {
    "Agent": "agents.base",
    "Callback": "engine.callbacks",
    "LiveRun": "engine.callbacks",
    "CheckError": "tools.checking.checks",
    "check": "tools.checking.checks",
    "load_agent": "tools.agents",
    "load_policy": "policies.loading",
    "load_results": "analysis.frame",
    "report": "analysis.report",
    "run": "launchers.api",
    "sweep": "launchers.api",
    **dict.fromkeys(["collect", "evaluate", "export"], "tools.functions"),
}


def __getattr__(name: str) -> Any:
    # On demand, because every command and worker imports this package.
    if name not in _HOMES:
        raise AttributeError(f"module 'rlhydra' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rlhydra.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
