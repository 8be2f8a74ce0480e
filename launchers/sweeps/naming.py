"""Directory names for a sweep's runs."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rlhydra.config.changes import identity
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError, DamagedRunError
from rlhydra.redaction import masked_text
from rlhydra.runs.sweep import runs_in

_LONGEST_NAME = 150
_TAKEN = ("code", "logs", "report")


def directory_name(values: dict[str, str]) -> str:
    """key=value,... Whatever a path could not hold is replaced, and made up for by a hash."""
    exact = sorted(
        ((key, masked_text(value)) for key, value in values.items()),
        key=lambda item: (item[0] == "seed", item[0]),
    )
    safe = [(_safe(key), _safe(value)) for key, value in exact]
    name = ",".join(f"{key}={value}" for key, value in safe)
    if safe == exact and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(repr(exact).encode()).hexdigest()[:8]}"


def checked_name(name: str) -> str:
    """One that the user's `hydra.sweep.subdir` gave."""
    if masked_text(name) != name:
        raise ConfigError("hydra.sweep.subdir: a folder's name would show a secret")
    if "/" in name or name[:1] in ("", ".") or name in _TAKEN or len(os.fsencode(name)) > 255:
        raise ConfigError(
            f"hydra.sweep.subdir: {name!r} cannot be a run's folder. It must be one name of up to "
            f"255 bytes, without / or a leading dot, and none of {', '.join(_TAKEN)}."
        )
    return name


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
