"""Which keys a sweep varies, and which runs differ by their seed alone."""

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from rlhydra.analysis.inputs import Input, differing_inputs, variants
from rlhydra.analysis.results import GROUP_KEYS, Result
from rlhydra.analysis.spec import GroupStyle
from rlhydra.config.changes import is_free
from rlhydra.config.parsing import unknown_key
from rlhydra.errors import ConfigError

T = TypeVar("T")
# They change the score itself.
TASK_KEYS = ("env.kwargs.", "env.eval_kwargs.", "env.eval_wrappers", "eval.opponent")
INPUTS = "inputs"  # the key of groups that their data or code keeps apart
_PER_ENVIRONMENT = "per environment"


@dataclass(frozen=True, eq=False)
class Group:
    values: dict[str, Any]  # of the keys that runs are grouped by
    name: str  # made from those values; a figure's file knows the group by it
    runs: list[Result]
    own_label: str = ""
    color: str = "auto"
    method: "Group | None" = None  # of an evaluation: the same runs under every value

    @property
    def is_ranked(self) -> bool:
        """Training returns, for one, are no match for greedy evaluations."""
        return self.runs[0].stand_in != self.runs[0].metric

    @property
    def imported(self) -> bool:
        return self.runs[0].imported

    @property
    def label(self) -> str:
        return f"{self.own_label} (imported)" if self.imported else self.own_label

    def counted(self, env: str) -> list[Result]:
        return self._counted.get(env, [])

    def scores(self, env: str) -> np.ndarray:
        return np.array([run.score for run in self.counted(env)], float)

    def failures(self, env: str) -> int:
        return sum(run.status == "failed" and run.env == env for run in self.runs)

    @functools.cached_property
    def _counted(self) -> dict[str, list[Result]]:
        finished = (run for run in self.runs if run.counts)
        return {runs[0].env: runs for runs in grouped_by(finished, lambda run: run.env)}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def grouped_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def varying_keys(runs: Sequence[Result]) -> list[str]:
    """Without seed and env, and without what merely follows from the agent or the environment."""
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    found = ["agent"] if varies("agent", runs, given=[]) else []
    groups = ("buffer", "network", "intrinsic")
    found += [key for key in groups if varies(key, runs, given=["agent", "env"])]
    meaningful = [key for key in keys if not is_free(key) or key == "compute.workers"]
    given = ["agent", "env", "buffer", "intrinsic"]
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
    keys = ["env", "seed", *varying]
    for first, *copies in grouped_by(finished, lambda run: (run.variant, *_texts(run, keys))):
        for copy in copies:
            copy.status, copy.detail = "duplicate", f"has the config and seed of {first.path.name}"


def make_groups(runs: Sequence[Result], keys: Sequence[str]) -> list[Group]:
    values: dict[int, dict[str, Any]] = {}
    for kin in grouped_by(runs, lambda run: run.settings["agent"]):
        # A key that is swept for one agent must not split another by its tuned values.
        tuned = [key for key in keys if varies(key, kin, []) and not varies(key, kin, ["env"])]
        for run in kin:
            own = {key: run.settings.get(key, "") for key in keys}
            values[id(run)] = own | dict.fromkeys(tuned, _PER_ENVIRONMENT)
    members = grouped_by(runs, lambda run: as_text(values[id(run)]))
    members.sort(key=lambda group: [sort_key(value) for value in values[id(group[0])].values()])
    shared = [values[id(group[0])] for group in members]
    telling = _distinguishing_keys(shared, keys)
    return [
        Group(own, label(own, telling) or agents(group), group)
        for own, group in zip(shared, members, strict=True)
    ]


def mark_variants(runs: Sequence[Result], allow: Collection[str] = ()) -> set[Input]:
    """Of one group. Returns the inputs in which its runs on one environment differ."""
    scored = [run.status in ("finished", "unscored") for run in runs]  # by whichever metric
    by_env = grouped_by(itertools.compress(runs, scored), lambda run: run.env)
    differing = (one for some in by_env for one in differing_inputs(r.versions for r in some))
    if inputs := {one for one in differing if one.kind not in ("packages", *allow)}:
        names = variants([run.versions for run in runs], inputs, scored)
        for run, name in zip(runs, names, strict=True):
            run.variant = name
    return inputs


def split_by_variant(groups: Sequence[Group]) -> list[Group]:
    return [
        Group(
            group.values | {INPUTS: runs[0].variant},
            ", ".join(filter(None, [group.name, runs[0].variant])),
            runs,
        )
        for group in groups
        for runs in grouped_by(group.runs, lambda run: run.variant)
    ]


def split_by_conditions(methods: Sequence[Group], keys: Sequence[str]) -> list[Group]:
    groups = []
    for method in methods:
        parts = grouped_by(method.runs, lambda run: _texts(run, keys))
        for runs in sorted(
            parts, key=lambda runs: [sort_key(runs[0].settings.get(k, "")) for k in keys]
        ):
            own = {key: runs[0].settings.get(key, "") for key in keys}
            name, text = (f"{x}, {label(own, keys)}" for x in (method.name, method.own_label))
            groups.append(Group(method.values | own, name, runs, text, method.color, method))
    return groups


def imported_groups(runs: Sequence[Result], keys: Sequence[str], taken: set[str]) -> list[Group]:
    groups = []
    for own in grouped_by(runs, lambda run: run.settings["agent"]):
        method = own[0].settings["agent"]
        values = dict.fromkeys(keys, "") | {"agent": f"{method} (imported)"}
        groups.append(Group(values, values["agent"] if method in taken else method, own, method))
    return groups


def with_looks(groups: Sequence[Group], looks: Mapping[str, GroupStyle]) -> list[Group]:
    """Those that have a look come first, in its order."""
    named: dict[str, Group] = {}
    for group in groups:  # values that differ past the sixth digit get the same name
        name = group.name if group.name not in named else f"{group.name} ({len(named) + 1})"
        named[name] = replace(group, name=name, own_label=group.own_label or name)
    if unknown := [name for name in looks if name not in named]:
        raise ConfigError(f"groups.{unknown[0]}: no such group. There are: {'; '.join(named)}")
    return [
        replace(group, own_label=look.label or group.own_label, color=look.color)
        for name in dict.fromkeys([*looks, *named])
        for group, look in [(named[name], looks.get(name, GroupStyle()))]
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


def _distinguishing_keys(values: Sequence[dict[str, Any]], keys: Sequence[str]) -> list[str]:
    """The first keys that are enough to tell all groups apart, and any that changes the task."""
    telling: list[str] = []
    kinds = 1
    for key in keys:
        more = len({as_text([v[k] for k in (*telling, key)]) for v in values})
        if more > kinds or (
            key.startswith(TASK_KEYS) and len({as_text(v[key]) for v in values}) > 1
        ):
            telling, kinds = [*telling, key], more
    return telling


def agents(runs: Sequence[Result]) -> str:
    return " + ".join(sorted({run.settings["agent"] for run in runs}))


def _texts(run: Result, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(repr(run.settings.get(key, ...)) for key in keys)


def varies(key: str, runs: Sequence[Result], given: Sequence[str]) -> bool:
    """Whether it differs among runs that agree on the `given` keys."""
    alike = grouped_by(runs, lambda run: _texts(run, given))
    return any(len({_texts(run, [key]) for run in some}) > 1 for some in alike)
