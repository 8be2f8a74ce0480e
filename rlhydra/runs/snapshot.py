"""code/ID.zip: the code as it was when a command was typed, and how a process runs it later."""

import functools
import hashlib
import io
import itertools
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.runs.private_files import private_files
from rlhydra.runs.sources import OWN, Sources, is_installed
from rlhydra.system.files import read_bytes, write_bytes
from rlhydra.system.outputs import no_more_readable_than

_INDEX = "snapshot.json"
_CONFIGS = f"{OWN}conf/"  # in a checkout, users put their own files there
_PREFIX = "rlhydra-code-"
_LEVELS_ABOVE = 2  # how far up from its root a module may look for its data


class Index(msgspec.Struct):
    search_path: list[str]  # the user's folders that came before Python's own
    roots: dict[str, str]  # for each file, the folder that its name starts from
    units: dict[str, list[str]]
    digests: dict[str, str]

    @property
    def import_roots(self) -> list[str]:
        modules = (root for name, root in self.roots.items() if name.endswith(".py"))
        return list(dict.fromkeys(modules))


@dataclass(frozen=True)
class Snapshot:
    """Named after its content. Python can import rlhydra straight from it, if it is in there."""

    file: Path

    @classmethod
    def store(cls, sources: Sources, scope: Path) -> "Snapshot":
        roots = {name: root for name, root in sources.roots.items() if not _is_installed(root)}
        ours = {name for name in sources.units[OWN] if not name.startswith(_CONFIGS)}
        private = private_files(sources.files, {n: roots[n] for n in roots if n not in ours})
        roots = {name: root for name, root in roots.items() if name not in private}
        first = itertools.takewhile(lambda entry: not is_installed(entry), sources.search_path)
        described = Index(list(first), roots, sources.units, sources.digests)
        files = {name: sources.files[name] for name in roots}
        files[_INDEX] = msgspec.json.encode(described, order="sorted")
        identity = hashlib.sha256(b"\0".join(files[name] for name in sorted(files))).hexdigest()
        snapshot = cls(scope / "code" / f"{identity[:16]}.zip")
        if not zipfile.is_zipfile(snapshot.file):
            with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
            snapshot.file.parent.mkdir(parents=True, exist_ok=True)
            originals = (Path(root, name) for name, root in roots.items() if name not in ours)
            with no_more_readable_than(originals, snapshot.file.parent):
                write_bytes(snapshot.file, packed.getvalue())
            if private:
                named = ", ".join(f"{name} ({reason})" for name, reason in private.items())
                print(
                    f"Not stored with the code, and so read as they are when a run starts: {named}"
                )
        return snapshot

    @functools.cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(read_bytes(self.file)))

    @functools.cached_property
    def index(self) -> Index:
        return msgspec.json.decode(self.read(_INDEX), type=Index)

    def read(self, name: str) -> bytes:
        try:
            return self._archive.read(name)
        except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise RunDirectoryError(f"Cannot read the code in {self.file}: {error}") from None

    def files_of(self, unit: str) -> dict[str, bytes]:
        """Empty for an rlhydra that is installed, and without files that are read in place."""
        names = self.index.units.get(unit, [])
        return {name: self.read(name) for name in names if name in self.index.roots}

    @contextmanager
    def unpacked(self) -> Iterator["UnpackedCode"]:
        with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder:
            mirror = UnpackedCode(self, Path(folder))
            try:
                yield mirror
            finally:
                mirror.hand_over_new_files()


class UnpackedCode:
    """The stored files in their old places below a temporary folder, with links to all beside them.

    So a module still finds its data by way of `__file__`.
    """

    def __init__(self, snapshot: Snapshot, top: Path) -> None:
        self._index, self._top = snapshot.index, top
        self._written: dict[Path, int] = {}  # when each stored file was
        self._folders: set[Path] = set()
        for name, root in self._index.roots.items():
            (copy := self.place(Path(root, name))).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(snapshot.read(name))
            self._written[Path(root, name)] = copy.stat().st_mtime_ns
            self._folders.update(Path(root, name).parents[: name.count("/") + 1 + _LEVELS_ABOVE])
        for folder in self._folders:
            with suppress(OSError):  # it has gone, or may not be listed
                for entry in folder.iterdir():
                    if entry.name != "__pycache__" and not os.path.lexists(self.place(entry)):
                        self.place(entry).symlink_to(entry)

    def place(self, original: Path) -> Path:
        return self._top / original.relative_to("/")

    def search_path(self) -> list[str]:
        """For a child: the stored modules, and else whatever this process can import."""
        roots = self._index.import_roots
        ours = (os.path.realpath(e) for e in sys.path if _PREFIX not in e and e[-4:] != ".zip")
        entries = dict.fromkeys([*self._index.search_path, *ours, *roots])
        return [str(self.place(Path(entry))) if entry in roots else entry for entry in entries]

    def hand_over_new_files(self) -> None:
        """What the code has written beside itself goes where it was meant to."""
        ours = {above for folder in self._folders for above in (folder, *folder.parents)}
        for folder in self._folders:
            with suppress(OSError):
                for copy in self.place(folder).iterdir():
                    original = folder / copy.name
                    if copy.is_symlink() or copy.name == "__pycache__" or original in ours:
                        continue
                    if copy.is_dir():
                        shutil.copytree(
                            copy, original, True, copy_function=_keep, dirs_exist_ok=True
                        )
                    elif copy.stat().st_mtime_ns != self._written.get(original):
                        _keep(copy, original)


def _keep(source: str | Path, target: str | Path) -> None:
    """Beside a file of that name, which may be another job's or the user's."""
    names = (Path(f"{target}.{number}" if number else target) for number in itertools.count())
    shutil.copy(source, next(name for name in names if not name.exists()))


_is_installed = functools.cache(is_installed)
