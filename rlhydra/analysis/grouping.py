"""Which keys a sweep varies, and which runs differ by their seed alone."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rlhydra.analysis.results import GROUP_KEYS, Result
from rlhydra.config.changes import is_free
from rlhydra.config.parsing import unknown_key
from rlhydra.errors import ConfigError

T = TypeVar("T")
_PER_ENVIRONMENT = "per environment"


@dataclass(frozen=True, eq=False)
class Group:
    values: dict[str, Any]  # of the keys that runs are grouped by
    label: str
    runs: list[Result]

    def counted(self, env: str) -> list[Result]:
        return [run for run in self.runs if run.counts and run.env == env]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def buckets(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def varying_keys(runs: Sequence[Result]) -> list[str]:
    """Without seed and env, and without what merely follows from the agent or the environment."""
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    found = ["agent"] if varies("agent", runs, given=[]) else []
    found += [key for key in ("buffer", "network") if varies(key, runs, given=["agent", "env"])]
    meaningful = [key for key in keys if not is_free(key) or key == "compute.workers"]
    given = ["agent", "env", "buffer"]
    apart = ("seed", "train.compiler", *found)
    found += [key for key in meaningful if key not in apart and varies(key, runs, given)]
    # Placement changes no result, and the compiler only its rounding. So they count only where one
    # run was made in several ways.
    placements = [key for key in keys if key.startswith("compute.") and key not in meaningful]
    for key in [*placements, "train.compiler"]:
        if varies(key, runs, [*given, "seed", *found]):
            found.append(key)
    return found


def chosen_keys(runs: Sequence[Result], group_by: Sequence[str]) -> list[str]:
    known = {key for run in runs for key in run.settings}
    keys = list(dict.fromkeys(GROUP_KEYS.get(key, key) for key in group_by))
    for key in keys:
        if known and key not in known:
            raise ConfigError(f"--group-by {unknown_key(key, known)}")
    return [key for key in keys if key != "env"]  # environments are always kept apart


def mark_duplicates(runs: Sequence[Result], varying: Sequence[str]) -> None:
    """The same config and seed twice is one sample; counting both would narrow the intervals."""
    finished = (run for run in runs if run.counts)
    for first, *copies in buckets(finished, lambda run: _texts(run, ["env", "seed", *varying])):
        for copy in copies:
            copy.status, copy.detail = "duplicate", f"has the config and seed of {first.path.name}"


def make_groups(runs: Sequence[Result], keys: Sequence[str]) -> list[Group]:
    values: dict[int, dict[str, Any]] = {}
    for kin in buckets(runs, lambda run: run.settings["agent"]):
        # A key that is swept for one agent must not split another by its tuned values.
        tuned = [key for key in keys if varies(key, kin, []) and not varies(key, kin, ["env"])]
        for run in kin:
            own = {key: run.settings.get(key, "") for key in keys}
            values[id(run)] = own | dict.fromkeys(tuned, _PER_ENVIRONMENT)
    members = buckets(runs, lambda run: as_text(values[id(run)]))
    members.sort(key=lambda group: [sort_key(value) for value in values[id(group[0])].values()])
    shared = [values[id(group[0])] for group in members]
    telling = _telling_keys(shared, keys)
    return [
        Group(own, label(own, telling) or _agents(group), group)
        for own, group in zip(shared, members, strict=True)
    ]


def label(values: dict[str, Any], keys: Iterable[str]) -> str:
    names = [key.rpartition(".")[2] for key in values]
    parts = []
    for key in keys:
        short, value = key.rpartition(".")[2], values[key]
        text = f"{value:.6g}" if isinstance(value, float) else as_text(value)
        name = short if names.count(short) == 1 else key
        if value != "":
            parts.append(text if key in GROUP_KEYS.values() else f"{name}={text}")
    return ", ".join(parts)


def sort_key(value: Any) -> tuple[int, Any]:
    if isinstance(value, list):
        return 1, list(map(sort_key, value))
    return (0, value) if isinstance(value, int | float) else (2, as_text(value))


def _telling_keys(values: Sequence[dict[str, Any]], keys: Sequence[str]) -> list[str]:
    """The first keys that are enough to tell all groups apart."""
    telling: list[str] = []
    kinds = 1
    for key in keys:
        if (more := len({as_text([v[k] for k in (*telling, key)]) for v in values})) > kinds:
            telling, kinds = [*telling, key], more
    return telling


def _agents(runs: Sequence[Result]) -> str:
    return " + ".join(sorted({run.settings["agent"] for run in runs}))


def _texts(run: Result, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(repr(run.settings.get(key, ...)) for key in keys)


def varies(key: str, runs: Sequence[Result], given: Sequence[str]) -> bool:
    """Whether it differs among runs that agree on the `given` keys."""
    alike = buckets(runs, lambda run: _texts(run, given))
    return any(len({_texts(run, [key]) for run in some}) > 1 for some in alike)
