"""Keeps a run's record of data up to date, and stops the run when the data is no longer that."""

import functools
import os
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rlhydra.config.parsing import to_plain
from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config
from rlhydra.errors import ChangedDataError, ConfigError, RunDirectoryError
from rlhydra.runs.data_files import DataFiles, WritesNearby, file_digest
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DATASET, SOURCE_POLICY, Content, is_file, shown
from rlhydra.runs.sweep import runs_in, scope_of
from rlhydra.system.listing import first_few
from rlhydra.system.opened_files import Opened, Watch, add_to_journal, read_journal

_CLOCK_SKEW_NS = 60 * 10**9  # of a file server
_MAX_NAMED = 3


class DataSeen:
    """The content of each piece of data, as it was first seen.

    A file that the run or one beside it writes is no data. Python tells of most writes, but not
    of a simulator's. So a file is volatile if it was written after `began_ns` and before it was
    first read, or is opened for updating; and if it then changes again, it is the run's own.
    """

    def __init__(
        self, values: Mapping[str, Any], run: RunDirectory | None = None, began_ns: int = 0
    ) -> None:
        """`values` are a config's. With a `run`, it begins with that one's record."""
        self._run, self._began_ns = run, began_ns or time.time_ns()
        self.known: dict[str, Content] = {}
        self.news: dict[str, Content | None] = {}  # what the record lacks
        self.written: set[bytes] = set()
        self._submitted_ns, folder = None, str(Path.cwd())
        if run:
            manifest = run.manifest()
            self.known = manifest.inputs.all_data(run.inputs_file)
            self.written = read_journal(run.written_folder)
            self._submitted_ns, folder = manifest.inputs.submitted_ns, manifest.working_directory
        self.files = DataFiles(values, folder)
        self._nearby: WritesNearby | None = None

    def look_at(self, opened: Opened) -> dict[str, Content]:
        """Notes what is new, and returns what has changed, as it is now."""
        found = ((self.files.name_of(os.fsdecode(path)), path) for path in opened)
        return self._compare({name: (path, opened[path]) for name, path in found if name})

    def look_at_start(self, opened: Opened) -> dict[str, Content]:
        """A known file that has been written from new ones is a cache, and may hold other data."""
        known = len(self.known)
        changed = self.look_at({path: mode for path, mode in opened.items() if mode != "w"})
        written: Opened = {path: mode for path, mode in opened.items() if mode == "w"}
        if len(self.known) > known:
            caches = [p for p in written if self.files.name_of(os.fsdecode(p)) in self.known]
            changed |= self.look_at(dict.fromkeys(caches, "r"))
            written = {path: mode for path, mode in written.items() if path not in caches}
        return changed | self.look_at(written)

    def look_again(self, found: Mapping[str, Content]) -> dict[str, Content]:
        """At each known file that still exists, and at the data that the caller has `found`."""
        paths = {name: self.files.path_of(name) for name in self.known if is_file(name)}
        changed = self._compare({name: (os.fsencode(path), "r") for name, path in paths.items()})
        for name, content in found.items():
            if name not in self.known:
                self.put(name, content)
            elif not is_file(name) and self.known[name].digest != content.digest:
                changed[name] = content
        return changed

    def look_at_named(self, more: Iterable[str] = ()) -> dict[str, Content]:
        return self.look_at({os.fsencode(path): "r" for path in (*self.files.named, *more)})

    def put(self, name: str, content: Content | None) -> None:
        if content:
            self.known[name] = self.news[name] = content
        elif self.known.pop(name, None):
            self.news[name] = None

    def _compare(self, files: Mapping[str, tuple[bytes, str]]) -> dict[str, Content]:
        self._nearby, changed = None, {}
        for name, (path, mode) in files.items():
            if mode == "w":
                self._disown(name, path)
                continue
            with suppress(OSError):  # it has gone, or is only on a worker's node
                if content := self._changed(name, path, mode == "r+"):
                    changed[name] = content
        return changed

    def _changed(self, name: str, path: bytes, for_update: bool) -> Content | None:
        facts, old = Path(os.fsdecode(path)).stat(), self.known.get(name)
        size, mtime = facts.st_size, facts.st_mtime_ns
        if old and (old.size, old.mtime_ns) == (size, mtime):
            if for_update and not old.volatile:
                self.put(name, replace(old, volatile=True))
            return None
        is_fresh = self._began_ns < mtime < time.time_ns() + _CLOCK_SKEW_NS
        if os.path.realpath(path) in self.written or (old and old.volatile and is_fresh):
            self._disown(name, path)
            return None
        digest = stat.S_ISREG(facts.st_mode) and file_digest(os.fsdecode(path), size, mtime)
        if not digest:
            return None
        new = Content(digest, size, mtime, for_update or is_fresh)
        if not (old or new.volatile) and self._submitted_ns and mtime > self._submitted_ns:
            old = self._read_by_others.get(name)  # the command that submitted it did not open it
        if old is None:
            self.put(name, new)
        elif old.digest == digest or old.volatile:
            self.put(name, replace(old, digest=digest, size=size, mtime_ns=mtime))
        elif self._is_written_nearby(path):
            self._disown(name, path)
        else:
            self.put(name, old)  # it may be another run's, and so not yet in this record
            return replace(new, volatile=False)
        return None

    def _disown(self, name: str, path: bytes) -> None:
        self.written.add(os.path.realpath(path))
        self.put(name, None)

    def _is_written_nearby(self, path: bytes) -> bool:
        if self._run is None:
            return False
        self._nearby = self._nearby or WritesNearby(self._run.path.parent)
        return self._nearby.explain(os.path.realpath(path), self.known)

    @functools.cached_property
    def _read_by_others(self) -> dict[str, Content]:
        """By the runs that were submitted with this one."""
        found: dict[str, Content] = {}
        for run in runs_in(scope_of(self._run.path)) if self._run else ():
            with suppress(RunDirectoryError):
                if (record := run.manifest().inputs).submitted_ns == self._submitted_ns:
                    found = record.all_data(run.inputs_file) | found
        return {name: replace(content, first=None) for name, content in found.items()}


class DataTracker:
    """The learner's, which holds the lock. Its methods return warnings, or raise."""

    def __init__(self, config: Config, run: RunDirectory, watch: Watch) -> None:
        self._config, self._run, self._watch = config, run, watch
        self._seen = DataSeen(to_plain(config), run, watch.began_ns)
        self._journaled = set(self._seen.written)
        self._warned = self._refused = False

    def start(self, found: Mapping[str, Content], named: Iterable[str]) -> list[str]:
        """`named` are files that the code names. Once it has steps, they may be its outputs."""
        manifest = self._run.manifest()
        has_steps = bool(manifest.progress or manifest.updates or manifest.seconds)
        changed = self._seen.look_at_start(self._watch.take())
        changed |= {} if has_steps else self._seen.look_at_named(named)
        warnings = self._judge(changed | self._seen.look_again(found), has_steps)
        _store(self._run, self._seen, self._journaled, refused=False)
        self._watch.keep_journal(self._run.written_folder)
        return warnings

    def check(self, has_steps: bool) -> list[str]:
        """The files that have been opened since the last call."""
        if not self._watch.opened:
            return []
        return self._judge(self._seen.look_at(self._watch.take()), has_steps)

    def save(self) -> None:
        """Before a checkpoint, so that the record covers all of its steps."""
        if self._seen.news:
            _store(self._run, self._seen, self._journaled, self._refused)

    def _judge(self, changed: Mapping[str, Content], has_steps: bool) -> list[str]:
        if not changed:
            return []
        try:
            _refuse(self._config, self._run, changed)
        except ChangedDataError:
            self._refused = True
            _store(self._run, self._seen, self._journaled, refused=True)
            raise
        for name, content in changed.items():
            old = self._seen.known[name]
            first = (old.first or old.digest) if has_steps else None
            self._seen.put(name, replace(content, first=first))
        if self._warned or not has_steps:
            return []
        self._warned = True  # a folder that changes all the time must not fill run.json
        return [f"The run went on with changed data: {_names(self._config, changed)}."]


def require_same_data(
    run: RunDirectory, config: Config, found: Mapping[str, Content], watch: Watch | None = None
) -> None:
    """Before a command changes anything. The learner looks again, when it starts."""
    if run.exists() and not run.manifest().failed_at_once:
        seen = DataSeen(to_plain(config), run, watch.began_ns if watch else 0)
        _refuse(
            config,
            run,
            seen.look_at_start(dict(watch.opened) if watch else {}) | seen.look_again(found),
        )


def expect_data(
    run: RunDirectory,
    config: Config,
    found: Mapping[str, Content],
    named: Iterable[str],
    written: Iterable[bytes],
    submitted_ns: int,
) -> None:
    """So that a run which waits can tell whether its data has changed. The caller has the lock."""
    manifest = run.manifest()
    if manifest.progress or manifest.updates or manifest.working_directory != str(Path.cwd()):
        return
    seen = DataSeen(to_plain(config), run)
    journaled = set(seen.written)
    seen.written.update(written)
    for name, content in found.items():
        if name not in seen.known:
            seen.put(name, content)
    seen.look_at_named(named)
    _store(run, seen, journaled, manifest.inputs.refused, submitted_ns)


def changed_files(run: RunDirectory, folder: Path | None = None) -> dict[str, tuple[str, str]]:
    """The digest then and now of each file of data that has changed since the run read it.

    Relative paths lead from `folder`, and by default from where the run was started.
    """
    seen = DataSeen(values := run.stored_values(), run)
    if folder:
        seen.files = DataFiles(values, str(folder))
    changed = seen.look_again({})
    return {shown(name): (seen.known[name].digest, now.digest) for name, now in changed.items()}


def _store(
    run: RunDirectory,
    seen: DataSeen,
    journaled: set[bytes],
    refused: bool,
    submitted_ns: int | None = None,
) -> None:
    for path in seen.written - journaled:
        add_to_journal(run.written_folder, path)
        journaled.add(path)
    with run.changing() as manifest:
        record = manifest.inputs
        record.update_data(seen.news, run.for_writing().inputs_file)
        record.refused, record.submitted_ns = refused, submitted_ns or record.submitted_ns
    seen.news.clear()


def _refuse(config: Config, run: RunDirectory, changed: Mapping[str, Content]) -> None:
    if not changed:
        return
    problem = f"{_names(config, changed)}: has changed since {run.path} began, or is another."
    cure = "Restore it and resume, or choose a new run_dir."
    try:
        refuse_unless_allowed(config, "changed_data", problem, cure)
    except ConfigError as error:
        raise ChangedDataError(str(error)) from None


def _names(config: Config, changed: Mapping[str, Content]) -> str:
    words = {
        DATASET: f"Dataset {config.dataset.path or config.dataset.id}",
        SOURCE_POLICY: f"The policy of init.run={config.init.run}",
        "env.opponent": f"The policy of env.opponent={config.env.opponent}",
        "eval.opponent": f"The policy of eval.opponent={config.eval.opponent}",
    }
    names = [words.get(name) or shown(name) for name in sorted(changed)]
    return first_few(names, _MAX_NAMED)
