"""Directory names for a sweep's runs."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rlhydra.config.changes import identity
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError, DamagedRunError
from rlhydra.runs.sweep import runs_in

_LONGEST_NAME = 150


def directory_name(values: dict[str, str]) -> str:
    """key=value,... Whatever a path could not hold is replaced, and made up for by a hash."""
    exact = sorted(values.items(), key=lambda item: (item[0] == "seed", item[0]))
    safe = [(_safe(key), _safe(value)) for key, value in exact]
    name = ",".join(f"{key}={value}" for key, value in safe)
    if safe == exact and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(repr(exact).encode()).hexdigest()[:8]}"


def place(configs: Sequence[Config], names: Sequence[str], sweep: Path) -> list[Config]:
    """Gives each run its directory. One that the sweep has under another name keeps that."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"The sweep names the run {repeated[0]} more than once")
    earlier, named = {}, set(names)
    for run in runs_in(sweep):
        with suppress(DamagedRunError):
            if run.path.name not in named:
                earlier[identity(run.config())] = run.path
    identities = [identity(config) for config in configs]
    counts = Counter(identities)
    placed = []
    for config, name, key in zip(configs, names, identities, strict=True):
        path = sweep / name
        if not path.exists() and counts[key] == 1:
            path = earlier.get(key, path)
        placed.append(msgspec.structs.replace(config, run_dir=str(path)))
    return placed


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text)
