"""Imports a snapshot's modules from their copies, with `__file__` at their real place.

So data is read and written where it is. This file is copied beside an unpacked snapshot, and runs
before any rlhydra is imported, since the snapshot may hold one of its own.
"""

import os
import pkgutil
import sys
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

COPIES = "files"  # in the unpacked snapshot; below it, each file has its whole real path
_TOP = str(Path(__file__).parent.parent / COPIES)
_USUAL_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


class _Loader(SourceFileLoader):
    """Its `path` is the copy's, which tracebacks and readers of signatures go by."""

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = real = self.path.removeprefix(_TOP)
        if hasattr(module, "__path__"):
            module.__path__ = [str(Path(real).parent)]
        super().exec_module(module)

    def get_resource_reader(self, name: str | None = None) -> Any:
        return SourceFileLoader(self.name, self.path.removeprefix(_TOP)).get_resource_reader(name)


class _Finder:
    """For one folder: its stored modules, and then whatever else it now holds."""

    def __init__(self, entry: str) -> None:
        real = os.path.realpath(entry.removeprefix(_TOP))
        if not Path(_TOP + real).is_dir():
            raise ImportError  # so Python asks its own finder
        self.stored = FileFinder(_TOP + real, (_Loader, [".py"]))
        self.live = FileFinder(real, *_USUAL_LOADERS)

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        stored, live = (finder.find_spec(name) for finder in (self.stored, self.live))
        if stored and stored.loader:
            return stored
        if stored and live and not live.loader:  # a folder without __init__.py
            stored.submodule_search_locations += live.submodule_search_locations  # type: ignore[operator]
            return stored
        return live or stored

    def invalidate_caches(self) -> None:
        self.live.invalidate_caches()


def install() -> None:
    sys.path_hooks.insert(0, _Finder)
    sys.path_importer_cache.clear()
    pkgutil.iter_importer_modules.register(  # type: ignore[attr-defined]
        _Finder,
        lambda finder, prefix="": pkgutil.iter_importer_modules(finder.live, prefix),  # type: ignore[attr-defined]
    )
