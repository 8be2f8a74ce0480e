"""How two runs differ: in config, code, data, packages, machine and result."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlhydra.errors import RunDirectoryError
from rlhydra.redaction import masked
from rlhydra.runs.data_files import WritesNearby, real_path
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DATASET, OPPONENTS, Code, is_file, shown
from rlhydra.runs.manifest import Manifest, Start
from rlhydra.runs.private_files import without_secrets
from rlhydra.system.mappings import flatten

_MAX_FILES = 10  # that differ, and that only one run has read


def differences(one: RunDirectory, other: RunDirectory) -> dict[str, list[str]]:
    """Lines under each heading. Where nothing differs, there are none."""
    for run in (one, other):
        if not run.exists():
            raise RunDirectoryError(f"{run.path} is not a run")
    before, after = one.manifest(), other.manifest()
    return {
        "Config": _changed(_settings(one), _settings(other)),
        "Code": list(_code(one, other)),
        "Data": list(_data(one, other)),
        "Packages": _changed(_packages(before), _packages(after)),
        "CPU": _changed(_machine(before), _machine(after)),
        "Result": _changed(_result(before), _result(after)),
    }


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}"
        for key in {**before, **after}
        if repr(before.get(key, ...)) != repr(after.get(key, ...))
    ]


def _settings(run: RunDirectory) -> dict[str, Any]:
    values = flatten(masked(run.stored_values()))
    return {key: value for key, value in values.items() if key != "run_dir"}


def _code(one: RunDirectory, other: RunDirectory) -> Iterator[str]:
    """Of their last steps."""
    histories = [run.manifest().inputs.code for run in (one, other)]
    for run, own in zip((one, other), histories, strict=True):
        if not (own and own[-1].digests):
            yield f"{run.path} has no record of its code"
            return
        for earlier, later in itertools.pairwise(own):
            if units := earlier.changed_in(later):
                yield f"{run.path} changed at step {later.progress:,}: {', '.join(units)}"
    before, after = (own[-1] for own in histories)
    for unit in before.digests | after.digests:
        if unit not in before.digests or unit not in after.digests:
            yield f"{unit}: only in {(one if unit in before.digests else other).path}"
        elif before.digests[unit] != after.digests[unit]:
            remark = "" if unit in before.changed_in(after) else " (only comments and layout)"
            yield f"{unit}: {before.digests[unit]} -> {after.digests[unit]}{remark}"
            yield from _lines(_files(one, before, unit), _files(other, after, unit))


def _files(run: RunDirectory, code: Code, unit: str) -> dict[str, bytes]:
    try:
        return snapshot.files_of(unit) if (snapshot := run.snapshot(code.snapshot)) else {}
    except RunDirectoryError:  # it was copied out of its sweep
        return {}


def _lines(before: dict[str, bytes], after: dict[str, bytes]) -> Iterator[str]:
    for name in sorted(before | after) if before and after else ():
        # A snapshot of an earlier release may hold secrets.
        contents = (without_secrets(name, files.get(name, b"")) for files in (before, after))
        texts = (content.decode(errors="replace") for content in contents)
        old, new = map(str.splitlines, texts)
        yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")


def _data(one: RunDirectory, other: RunDirectory) -> Iterator[str]:
    before, after = _versions(one), _versions(other)
    shared = [name for name in before if name in after]
    changed = [f"{n}: {before[n]} -> {after[n]}" for n in shared if before[n] != after[n]]
    apart = [
        f"{name}: only in {(one if name in before else other).path}"
        for name in sorted(before.keys() ^ after.keys())
    ]
    for lines in (changed, apart):
        yield from lines[:_MAX_FILES]
        if lines[_MAX_FILES:]:
            yield f"and {len(lines) - _MAX_FILES:,} more"


def _versions(run: RunDirectory) -> dict[str, str]:
    manifest, nearby = run.manifest(), WritesNearby(run.path.parent)
    data, folder = manifest.inputs.all_data(run.inputs_file), manifest.working_directory
    versions = {name: data[name].version for name in (DATASET, *OPPONENTS) if name in data}
    if source := manifest.inputs.source:
        versions["weights of init.run"] = source.weights_sha256
    return versions | {
        shown(name): data[name].version
        for name in sorted(filter(is_file, data))
        if not nearby.explain(real_path(Path(folder, name)), manifest.inputs.data)
    }


def _packages(manifest: Manifest) -> dict[str, str]:
    return _in_turn([code.packages for code in manifest.inputs.code])


def _machine(manifest: Manifest) -> dict[str, str]:
    starts = manifest.starts or [Start(0, manifest.host, manifest.cpu)]
    names = ("cpu", "cpu_type", "kernels", "device")
    return _in_turn([{name: getattr(start, name) for name in names} for start in starts])


def _in_turn(facts: list[dict[str, Any]]) -> dict[str, str]:
    keys = dict.fromkeys(key for some in facts for key in some)
    return {
        key: ", then ".join(dict.fromkeys(str(some.get(key)) for some in facts)) for key in keys
    }


def _result(manifest: Manifest) -> dict[str, Any]:
    names = ("status", "progress", "eval_return", "weights_sha256")
    return {name: getattr(manifest, name) for name in names}
