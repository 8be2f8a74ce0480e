"""The first thing that the interpreter of `env.python` runs. It arrives on standard input.

Our other modules follow it there, and are imported from memory. Nothing of ours is installed.
"""

import __future__

import json
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


class _FromMemory:
    def __init__(self, sources: "dict[str, str]") -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        if is_package or name in self._sources:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _run(self._sources.get(module.__name__, ""), f"<{module.__name__}>", vars(module))


def _run(source: str, name: str, variables: "dict[str, Any]") -> None:
    # So that annotations, which are written for Python 3.11, are not evaluated.
    exec(compile(source, name, "exec", __future__.annotations.compiler_flag), variables)


def _prepare(given: "dict[str, Any]") -> str:
    """Returns what stands in the way, if anything."""
    if sys.version_info < (3, 9):  # noqa: UP036
        return f"is Python {sys.version.split()[0]}, and must be 3.9 or later"
    sys.meta_path.insert(0, _FromMemory(given["sources"]))
    sys.path[:] = [*given["folders"], *filter(None, sys.path)]
    if hook := given["hook"]:
        if not Path(hook).exists():
            return (
                f"cannot see the run's stored code in {hook}. Let it read that folder, "
                "or set checkpoint.code=false"
            )
        _run(Path(hook).read_text(), hook, {"__file__": hook, "__name__": Path(hook).stem})
    try:
        import gymnasium
    except ImportError as error:
        return f"cannot import Gymnasium ({error}). Install it there"
    if tuple(map(int, gymnasium.__version__.split(".")[:2])) < (0, 29):
        return f"has Gymnasium {gymnasium.__version__}, and needs 0.29 or later"
    return ""


def main() -> None:
    given = json.loads(sys.stdin.buffer.readline())
    # From here on, whatever prints or reads, in Python or in C, cannot reach the exchange.
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    obstacle = _prepare(given)
    os.write(answers, f"{given['token']}{obstacle!s:.1000}".replace("\n", " ").encode() + b"\n")
    if not obstacle:
        from rlhydra.envs.portable.server import serve

        serve(requests, answers)


if __name__ == "__main__":
    main()
