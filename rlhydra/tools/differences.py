"""How two runs differ: in config, code, packages, machine and result."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from rlhydra.config.parsing import flatten
from rlhydra.errors import RunDirectoryError
from rlhydra.redaction import masked
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Manifest, Stretch
from rlhydra.runs.private_files import without_secrets


def differences(one: RunDirectory, other: RunDirectory) -> dict[str, list[str]]:
    """Lines under each heading. Where nothing differs, there are none."""
    for run in (one, other):
        if not run.exists():
            raise RunDirectoryError(f"{run.path} is not a run")
    before, after = one.manifest(), other.manifest()
    return {
        "Config": _changed(_settings(one), _settings(other)),
        "Code": list(_code(one, other)),
        "Data": _changed(_data(before), _data(after)),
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
    stretches = [run.manifest().stretches for run in (one, other)]
    for run, own in zip((one, other), stretches, strict=True):
        if not (own and own[-1].code):
            yield f"{run.path} has no record of its code"
            return
        for earlier, later in itertools.pairwise(own):
            if units := earlier.other_code(later.code):
                yield f"{run.path} changed at step {later.progress:,}: {', '.join(units)}"
    before, after = (own[-1] for own in stretches)
    for unit in before.code | after.code:
        if unit not in before.code or unit not in after.code:
            yield f"{unit}: only in {(one if unit in before.code else other).path}"
        elif before.code[unit] != after.code[unit]:
            yield f"{unit}: {before.code[unit]} -> {after.code[unit]}"
            yield from _lines(_files(one, before, unit), _files(other, after, unit))


def _files(run: RunDirectory, stretch: Stretch, unit: str) -> dict[str, bytes]:
    try:
        return snapshot.files_of(unit) if (snapshot := run.snapshot(stretch.snapshot)) else {}
    except RunDirectoryError:  # it was copied out of its sweep
        return {}


def _lines(before: dict[str, bytes], after: dict[str, bytes]) -> Iterator[str]:
    for name in sorted(before | after) if before and after else ():
        # A snapshot of an earlier release may hold secrets.
        contents = (without_secrets(name, files.get(name, b"")) for files in (before, after))
        texts = (content.decode(errors="replace") for content in contents)
        old, new = map(str.splitlines, texts)
        yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")


def _data(manifest: Manifest) -> dict[str, Any]:
    source = manifest.source and manifest.source.weights_sha256
    return {"dataset_sha256": manifest.dataset_sha256, "weights of init.run": source}


def _packages(manifest: Manifest) -> dict[str, str]:
    every = [stretch.versions for stretch in manifest.stretches if stretch.versions]
    return _in_turn(every or [manifest.versions])


def _machine(manifest: Manifest) -> dict[str, str]:
    stretches = manifest.stretches or [Stretch(0, manifest.host, manifest.cpu)]
    names = ("cpu", "cpu_type", "kernels", "device")
    return _in_turn([{name: getattr(stretch, name) for name in names} for stretch in stretches])


def _in_turn(facts: list[dict[str, Any]]) -> dict[str, str]:
    keys = dict.fromkeys(key for some in facts for key in some)
    return {
        key: ", then ".join(dict.fromkeys(str(some.get(key)) for some in facts)) for key in keys
    }


def _result(manifest: Manifest) -> dict[str, Any]:
    names = ("status", "progress", "eval_return", "weights_sha256")
    return {name: getattr(manifest, name) for name in names}
