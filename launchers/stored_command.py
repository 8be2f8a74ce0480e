"""The commands that go on with what is stored."""

import re
import shlex
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import sweep_description


def sweep_command(path: Path) -> list[str]:
    """The arguments of rlhydra.train that go on with this sweep, wherever it now is."""
    arguments = list(sweep_description(path)["arguments"])
    overrides = [at for at, text in enumerate(arguments) if "=" in text and text[0] != "-"]
    # Hydra takes overrides only in one unbroken row.
    arguments.insert(
        overrides[-1] + 1 if overrides else len(arguments), as_override("hydra.sweep.dir", path)
    )
    return arguments


def debug_command(run: RunDirectory) -> str | None:
    """The one that goes to the NaN that the run failed at, if it did."""
    if not (manifest := run.manifest()).error or (at := manifest.not_finite_at) is None:
        return None
    is_plain = re.fullmatch(r"[\w/.-]+", str(run.path), re.ASCII)
    place = f"run_dir={run.path}" if is_plain else as_override("run_dir", run.path)
    words = [place, "train.compiler=eager", *[f"train.eager_from={at}"] * (at > 0)]
    return shlex.join(["python", "-m", "rlhydra.train", *words])


def as_override(key: str, text: str | Path) -> str:
    """An override that gives `key` exactly this text."""
    literal = str(text).replace("${", "\\${")
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"
