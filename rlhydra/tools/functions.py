"""evaluate, export and collect as Python functions.

They work in a child process, so that the caller's TensorFlow does not matter. A run with a
notebook's own objects is handled here instead.
"""

import json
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
    file = _text(video) if video else None
    result = _call(_evaluate, run, list(overrides), str(policy), episodes, seed, file)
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
    _call(_export, run, _text(out), str(policy), format)
    return Path(_text(out))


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
    options: dict[str, Any] = {
        "out": _text(out) if out else None,
        "policy": str(policy),
        "recipe": recipe,
    }
    options |= {"steps": int(steps), "episodes": episodes, "seed": seed, "replay": replay}
    options["function"] = path_of(function, "function") if function else None
    return Path(_call(_collect, run, options))


def _evaluate(
    run: str, overrides: list[str], policy: str, episodes: int | None, seed: int, video: str | None
) -> dict[str, Any]:
    from rlhydra.tools import evaluating

    file = Path(video) if video else None
    return evaluating.evaluate(RunDirectory(run), overrides, policy, episodes, seed, file)


def _export(run: str, out: str, policy: str, kind: str) -> None:
    from rlhydra.tools import exporting

    exporting.export(RunDirectory(run), Path(out), policy, kind)


def _collect(run: str, options: dict[str, Any]) -> str:
    from rlhydra.tools import collecting

    options["out"] = options["out"] and Path(options["out"])
    return str(collecting.collect(RunDirectory(run), **options)[0])


def _call(function: Callable[..., Any], run: Location, *arguments: Any) -> Any:
    values = RunDirectory(path := _text(run)).stored_values()
    if unimportable_keys(values | {"arguments": arguments}):
        with environment_kept(), borrowed_tensorflow():
            return function(path, *arguments)
    with tempfile.TemporaryDirectory(prefix="rlhydra-") as folder:
        answer = Path(folder, "answer.json")
        done = subprocess.run(
            python_command(__name__, [function.__name__, str(answer)]),
            input=json.dumps([path, *arguments]),
            capture_output=True,
            text=True,
            errors="replace",
        )
        print(done.stdout, end="")
        if done.returncode:
            raise RlhydraError(f"{function.__name__[1:]} failed:\n{done.stderr[-4000:]}")
        kind, result = json.loads(answer.read_bytes())
    if kind:
        raise getattr(errors, kind)(result)
    return result


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ConfigError(f"{name}={count}: needs to be at least 1")


def _text(location: Location) -> str:
    return str(Path(location).expanduser().absolute())


def _answer() -> None:
    guard_output()
    name, file = sys.argv[1:]
    try:
        answer = [None, globals()[name](*json.load(sys.stdin))]
    except RlhydraError as error:
        known = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        answer = [next(known).__name__, str(error)]
    Path(file).write_text(json.dumps(answer))


if __name__ == "__main__":
    _answer()
