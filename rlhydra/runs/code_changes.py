"""Which files of the working copy differ from those that runs were trained with."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.runs.data_changes import changed_files
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sources import Sources

_MAX_NAMED = 8


def take_working_copy(run: RunDirectory) -> "CodeChanges":
    """Lets this process import the run's modules as they are now, and names those that changed."""
    run.reach_users_modules()
    os.environ.update(run.env_set())
    if changes := changes_since(run):
        print(changes.notice(run.path))
    return changes


def changes_since(run: RunDirectory) -> "CodeChanges":
    """Of its code and data, as this process would find them."""
    changes, search_path = CodeChanges(), list(dict.fromkeys([*sys.path, *run.users_folders()]))
    with suppress(ConfigError):  # code that is too large to keep was not recorded either
        changes.add(run, Sources(search_path).add(run.stored_values()))
    # The user's code may open a file beside its module, or from where this command is typed.
    for name, (then, now) in (changed_files(run) | changed_files(run, Path.cwd())).items():
        changes.files.add(name)
        changes.versions[name] = {"trained": then, "now": now}
    return changes


class CodeChanges:
    def __init__(self) -> None:
        self.files: set[str] = set()
        self.versions: dict[str, dict[str, str]] = {}  # of each package or module that differs
        self._seen: set[tuple[str, str, str]] = set()

    def __bool__(self) -> bool:
        return bool(self.files)

    def add(self, run: RunDirectory, sources: Sources) -> "CodeChanges":
        """Against the run's last steps; or against what it was submitted with, if it made none."""
        manifest = run.manifest()
        last = manifest.inputs.code[-1] if manifest.inputs.code else None
        snapshot = run.snapshot(last.snapshot if last else manifest.snapshot)
        then = last.digests if last else {}
        with suppress(RunDirectoryError):
            then = then or (snapshot.index.digests if snapshot else {})
        for unit, digest in then.items():
            now = sources.digests.get(unit, digest)
            if now != digest and (unit, digest, now) not in self._seen:
                self._seen.add((unit, digest, now))
                self.versions[unit] = {"trained": digest, "now": now}
                old: dict[str, bytes] = {}
                new = {name: sources.files[name] for name in sources.units.get(unit, ())}
                with suppress(RunDirectoryError):
                    if snapshot:  # a file that it left out cannot be compared
                        known = snapshot.index.units.get(unit, ())
                        old = {n: new[n] for n in known if n in new} | snapshot.files_of(unit)
                names = {name for name in old | new if old.get(name) != new.get(name)}
                self.files |= names if old and names else {unit}
        return self

    def notice(self, place: Path) -> str:
        names = sorted(self.files)
        more = f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else ""
        return (
            f"Changed since {place} was trained: {', '.join(names[:_MAX_NAMED])}{more}. "
            "This command uses the files as they are now."
        )
