"""Which runs read other data, or ran other code, under the same name."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.data_files import WritesNearby, real_path
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DATASET, Code, InputRecord, is_file, parse_line, shown
from rlhydra.runs.sources import OWN, syntax_digest

Kind = Literal["changed_data", "changed_code", "packages"]
_MAX_NAMED = 2
_DIGITS = 6  # of a hash in a group's name


class Input(NamedTuple):
    kind: Kind  # rlhydra itself counts as a package
    name: str


Versions = dict[Input, str]  # "A then B" if it changed on the way


class Recorded(NamedTuple):
    run: RunDirectory
    record: InputRecord
    working_directory: str
    dataset: str | None  # as the config names it
    source: str | None  # likewise
    opponents: Mapping[str, str] = {}  # likewise, by their keys


def differing_versions(runs: Sequence[Recorded]) -> list[Versions]:
    """For each run, its version of each input of which these runs have several."""
    syntax = _Syntax(runs)
    overflowing = _differing_overflow(runs)
    every = [_code(run.record.code, syntax) | _data(run, overflowing) for run in runs]
    differing = differing_inputs(every)
    nearby = functools.cache(WritesNearby)
    for run, versions in zip(runs, every, strict=True):
        for one in differing & versions.keys():
            if one.kind == "changed_data" and is_file(one.name):
                path = real_path(Path(run.working_directory, one.name))
                if nearby(run.run.path.parent).explain(path, run.record.data):
                    del versions[one]  # a log or a state that the others write
    differing = differing_inputs(every)
    return [{one: v for one, v in versions.items() if one in differing} for versions in every]


def differing_inputs(every: Iterable[Versions]) -> set[Input]:
    first: Versions = {}
    return {one for some in every for one, v in some.items() if first.setdefault(one, v) != v}


def variants(
    every: Sequence[Versions], inputs: Collection[Input], scored: Sequence[bool]
) -> list[str]:
    """For each run, the name of the set that it falls into. Those in a set agree on `inputs`.

    A run without a score founds no set. Those that have read none of `inputs` are in the set "".
    """
    own = [{one: v for one, v in versions.items() if one in inputs} for versions in every]
    sets: list[Versions] = []
    chosen: dict[int, Versions] = {}
    for at in sorted(range(len(own)), key=lambda at: (not scored[at], -len(own[at]))):
        fitting = [s for s in sets if all(s.get(one, v) == v for one, v in own[at].items())]
        if not scored[at]:
            chosen[at] = (fitting or sets)[0]
        elif own[at]:
            # With no input in common, nothing shows that they read the same.
            fitting = [s for s in fitting if s.keys() & own[at].keys()]
            if not fitting:
                sets.append({})
            chosen[at] = fitting[0] if fitting else sets[-1]
            chosen[at].update(own[at])
    names = {id(versions): _name(versions) for versions in sets}
    return [names[id(chosen[at])] if at in chosen else "" for at in range(len(own))]


def _name(versions: Mapping[Input, str]) -> str:
    pairs = sorted((shown(one.name), version) for one, version in versions.items())
    if len(pairs) > _MAX_NAMED:
        digest = hashlib.sha256(repr(pairs).encode()).hexdigest()
        pairs = [(f"{pairs[0][0]} and {len(pairs) - 1:,} more", digest)]
    return ", ".join(
        f"{name}={' then '.join(digest[:_DIGITS] for digest in version.split(' then '))}"
        for name, version in pairs
    )


class _Syntax:
    """Gives units that differ only in comments and layout the same version."""

    def __init__(self, runs: Sequence[Recorded]) -> None:
        self._known: dict[tuple[str, str], str] = {}
        holders: dict[str, dict[str, tuple[RunDirectory, Code]]] = defaultdict(dict)
        for run in runs:
            for code in run.record.code:
                self._known |= {(u, code.digests[u]): digest for u, digest in code.syntax.items()}
                for unit, digest in code.digests.items():
                    holders[unit][digest] = run.run, code
        # Earlier releases recorded only the exact hashes, but they stored the files.
        for unit, versions in holders.items():
            for digest, (directory, code) in versions.items():
                if unit != OWN and len(versions) > 1 and (unit, digest) not in self._known:
                    self._known[unit, digest] = _stored_syntax(directory, code, unit) or digest

    def of(self, unit: str, digest: str) -> str:
        return self._known.get((unit, digest), digest)


def _stored_syntax(run: RunDirectory, code: Code, unit: str) -> str | None:
    with suppress(RunDirectoryError):
        if (snapshot := run.snapshot(code.snapshot)) and (files := snapshot.files_of(unit)):
            return syntax_digest(files) if len(files) == len(snapshot.index.units[unit]) else None
    return None


def _code(history: Sequence[Code], syntax: _Syntax) -> Versions:
    seen: dict[Input, dict[str, None]] = defaultdict(dict)
    for code in history:
        for name, version in code.packages.items():
            seen[Input("packages", name)][version] = None
        for unit, digest in code.digests.items():
            kind: Kind = "packages" if unit == OWN else "changed_code"
            seen[Input(kind, unit)][syntax.of(unit, digest)] = None
    return {one: " then ".join(versions) for one, versions in seen.items()}


def _data(run: Recorded, overflowing: Collection[str]) -> Versions:
    record = run.record
    data = record.data
    if record.more_data and overflowing:
        every = record.all_data(run.run.inputs_file)
        data = {name: every[name] for name in overflowing if name in every} | data
    versions = {name: content.version for name, content in data.items() if is_file(name)}
    if DATASET in data:
        versions[f"dataset {run.dataset}"] = data[DATASET].version
    versions |= {f"{k}={name}": data[k].version for k, name in run.opponents.items() if k in data}
    if source := record.source:
        versions[f"{source.policy} weights of {run.source}"] = source.weights_sha256[:12]
    return {Input("changed_data", name): version for name, version in versions.items()}


def _differing_overflow(runs: Sequence[Recorded]) -> set[str]:
    """The files that may differ, of runs with many. Each line is parsed once for all runs."""
    lines: set[bytes] = set()
    for run in runs:
        lines.update(run.record.more_lines(run.run.inputs_file))
    if not lines:
        return set()
    listed = (pair for run in runs for pair in run.record.data.items())
    first: dict[str, str] = {}
    return {
        name
        for name, content in (*listed, *filter(None, map(parse_line, lines)))
        if content and first.setdefault(name, content.version) != content.version
    }
