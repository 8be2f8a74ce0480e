"""code/ID.zip: the code as it was when a command was typed, and how a process runs it later."""

import functools
import hashlib
import inspect
import io
import itertools
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.runs import import_hook
from rlhydra.runs.private_files import private_files
from rlhydra.runs.sources import OWN, UNPACKED, Sources, is_installed
from rlhydra.system.files import read_bytes, write_bytes
from rlhydra.system.outputs import no_more_readable_than
from rlhydra.system.processes import HOOK_FOLDER, HOOK_MODULE, scratch_folder

_INDEX = "snapshot.json"
_CONFIGS = f"{OWN}conf/"  # in a checkout, users put their own files there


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
            with zipfile.ZipFile(
                packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
            ) as archive:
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
        with scratch_folder(UNPACKED) as folder:
            yield UnpackedCode(self, folder.resolve())


class UnpackedCode:
    """Copies of the stored files, which `import_hook` runs as if they were at their real place."""

    def __init__(self, snapshot: Snapshot, top: Path) -> None:
        self._index, self._top, index = snapshot.index, top, snapshot.index
        own = top / HOOK_FOLDER
        own.mkdir()
        (own / f"{HOOK_MODULE}.py").write_text(inspect.getsource(import_hook) + "\ninstall()\n")
        # For the workers of a stored rlhydra that hands its path on as PYTHONPATH.
        (own / "sitecustomize.py").write_text(f"import {HOOK_MODULE}")
        for unit, names in index.units.items():
            if root := next((index.roots[name] for name in names if name in index.roots), None):
                for name in names:
                    copy = own / name if unit == OWN else self.place(Path(root, name))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    if name in index.roots:
                        copy.write_bytes(snapshot.read(name))
                    elif not os.path.lexists(copy):  # a private part of a stored package
                        copy.symlink_to(Path(root, name))

    def place(self, original: Path) -> Path:
        return self._top / import_hook.COPIES / original.relative_to("/")

    def search_path(self) -> list[str]:
        """For a child: the stored modules, and else whatever this process can import."""
        ours = (os.path.realpath(e) for e in sys.path if UNPACKED not in e and e[-4:] != ".zip")
        entries = [*self._index.search_path, *ours, *self._index.import_roots]
        return list(dict.fromkeys([str(self._top / HOOK_FOLDER), *entries]))


_is_installed = functools.cache(is_installed)
