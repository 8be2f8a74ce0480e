"""evaluate, export and collect as Python functions.

They work in a child process, so that the caller's TensorFlow does not matter. A run with a
notebook's own objects is handled here instead.
"""

import pickle
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhydra import errors
from rlhydra.backend.startup import borrowed_tensorflow, environment_kept
from rlhydra.config.composition import require_overrides
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.objects import path_of, unimportable_keys
from rlhydra.policies import EXPORT_FORMATS
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import Location
from rlhydra.system.processes import python_command
from rlhydra.system.streams import guard_output

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    run: Location,
    overrides: Sequence[str] = (),
    *,
    policy: str | int = "latest",
    episodes: int | None = None,
    seed: int = 0,
    video: Location | None = None,
) -> "pd.DataFrame":
    """As `rlhydra evaluate`. A row for each episode; `attrs` has the mean and its interval."""
    import pandas as pd

    require_overrides(overrides, "rlhydra.evaluate")
    _require_counts(episodes=episodes)
    file = _absolute(video) if video else None
    result = _call("evaluating:evaluate", run, list(overrides), str(policy), episodes, seed, file)
    frame = pd.DataFrame(result.pop("episodes"))
    frame.attrs = result
    return frame


def export(
    run: Location, out: Location, *, format: str = "saved_model", policy: str | int = "latest"
) -> Path:
    """As `rlhydra export`. Returns the folder, which `rlhydra.load_policy` opens."""
    if format not in EXPORT_FORMATS:
        *others, last = EXPORT_FORMATS
        raise ConfigError(f"format={format}: there are {', '.join(others)} and {last}")
    _call("exporting:export", run, _absolute(out), str(policy), format)
    return _absolute(out)


def collect(
    run: Location,
    out: Location | None = None,
    *,
    policy: str | int = "latest",
    recipe: str = "pure",
    steps: int = 1_000_000,
    episodes: int | None = None,
    seed: int = 0,
    replay: bool = False,
    function: Callable[..., Any] | None = None,
) -> Path:
    """As `rlhydra collect`; a `function` acts in the policy's place. Returns its folder."""
    _require_counts(steps=steps, episodes=episodes)
    folder, name = _absolute(out) if out else None, function and path_of(function, "function")
    arguments = folder, str(policy), recipe, int(steps), seed, replay, name, episodes
    return _call("collecting:collect", run, *arguments)[0]


def _call(tool: str, location: Location, *arguments: Any) -> Any:
    """`tool` is MODULE:FUNCTION in this package."""
    values = RunDirectory(path := _absolute(location)).stored_values()
    if unimportable_keys(values | {"arguments": arguments}):
        with environment_kept(), borrowed_tensorflow():
            return _run(tool, path, *arguments)
    with tempfile.TemporaryDirectory(prefix="rlhydra-") as folder:
        (file := Path(folder, "call.pickle")).write_bytes(pickle.dumps((tool, path, *arguments)))
        command = python_command(__name__, [str(file)])
        done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
        print(done.stdout, end="")
        if done.returncode:
            raise RlhydraError(f"{tool.partition(':')[2]} failed:\n{done.stderr[-4000:]}")
        answer = pickle.loads(file.read_bytes())
    if isinstance(answer, RlhydraError):
        raise answer
    return answer


def _run(tool: str, path: Path, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"rlhydra.tools.{tool}")(RunDirectory(path), *arguments)


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ConfigError(f"{name}={count}: needs to be at least 1")


def _absolute(location: Location) -> Path:
    return Path(location).expanduser().absolute()


def _answer(file: Path) -> None:
    guard_output()
    try:
        answer = _run(*pickle.loads(file.read_bytes()))
    except RlhydraError as error:
        public = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        answer = next(public)(str(error))
    file.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
