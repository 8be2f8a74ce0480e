"""Checkpoint folders: written whole or not at all, verified before use, the last two kept."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlhydra.errors import RunDirectoryError
from rlhydra.system import pages
from rlhydra.system.files import crc32, is_sound_file, replacing_folder, write_json

_KEPT = 2
_CHECKSUMS = "checksums.json"
_REPLAY = (pages.FOLDER, "replay.bin", "reverb")
log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, root: Path) -> None:
        self._root = root

    def folders(self) -> list[Path]:
        """Complete checkpoints, oldest first."""
        found = (path for path in self._root.glob("*") if path.name.isdecimal() and path.is_dir())
        return sorted(found, key=lambda path: int(path.name))

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a folder to fill, which becomes the newest checkpoint."""
        older = self.folders()
        number = int(older[-1].name) + 1 if older else 1
        with replacing_folder(self._root / f"{number:06d}") as folder:
            yield folder
            write_json(
                folder / _CHECKSUMS, _checksums(folder) | {pages.FOLDER: pages.page_names(folder)}
            )
        self.prune(_KEPT)

    def prune(self, kept: int) -> None:
        self._remove(self.folders()[:-kept])

    def drop_after(self, name: str) -> None:
        self._remove([folder for folder in self.folders() if int(folder.name) > int(name)])

    def _remove(self, folders: list[Path]) -> None:
        for stale in folders:
            # Renamed first, so that a half-deleted folder is never taken for a checkpoint.
            shutil.rmtree(stale.rename(stale.with_name(f".{stale.name}.partial")))
        for leftover in self._root.glob(".*.partial"):
            shutil.rmtree(leftover)

    def copy_newest(self, root: Path) -> None:
        """To another run's checkpoints. Replay's pages are shared where hard links are possible."""
        if (newest := self.newest()) is not None:
            shutil.copytree(newest, root / newest.name, copy_function=pages.share_or_copy)

    def newest(self, with_replay: bool = True) -> Path | None:
        """The newest sound checkpoint, or None if there never was one."""
        for folder in reversed(folders := self.folders()):
            if _is_sound(folder, with_replay):
                for damaged in folders[folders.index(folder) + 1 :]:
                    log.warning("Checkpoint %s is damaged; going back to %s", damaged, folder.name)
                return folder
        if folders:
            raise RunDirectoryError(
                f"Every checkpoint in {self._root} is damaged. Restore one from a backup, "
                "or choose a new run_dir to start again."
            )
        return None

    def take_up(self, with_replay: bool = True) -> Path | None:
        """As `newest`, for the holder of the run's lock, who sets the damaged ones aside."""
        sound, folders = self.newest(with_replay), self.folders()
        for damaged in folders[folders.index(sound) + 1 :] if sound else ():
            aside = damaged.with_name(f"{damaged.name}.damaged")
            shutil.rmtree(aside, ignore_errors=True)
            damaged.rename(aside)
        return sound


def replay_in(folder: Path) -> list[Path]:
    """The files and folders of a checkpoint that hold a replay buffer's content."""
    return [folder / name for name in _REPLAY if (folder / name).exists()]


def needs_replay(folder: Path) -> bool:
    """Whether the checkpoint counts as damaged without it."""
    listed = _listed(folder)
    return any(listed[name] != [] for name in listed.keys() - _without_replay(listed).keys())


def remove_replay(folder: Path) -> None:
    """Needs no room on the disk. The checkpoint counts as damaged until `unlist_replay`."""
    for path in replay_in(folder):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def unlist_replay(folder: Path) -> None:
    """Makes the checkpoint sound again, for whoever wants its weights."""
    write_json(folder / _CHECKSUMS, _without_replay(_listed(folder)))


def _is_sound(folder: Path, with_replay: bool) -> bool:
    """Goes by the files that were saved. Whatever else lies there is no part of it."""
    listed = _listed(folder) if with_replay else _without_replay(_listed(folder))
    paged = listed.pop(pages.FOLDER, [])
    whole = all(is_sound_file(folder / name, checksum) for name, checksum in listed.items())
    return bool(listed) and whole and pages.mend_pages(folder, paged)


def _listed(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _without_replay(listed: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in listed.items() if name.split("/")[0] not in _REPLAY}


def _checksums(folder: Path) -> dict[str, Any]:
    """Pages carry their own, so that a save need not read those that it only links."""
    # Hidden files are the file system's or a file browser's, not ours.
    paths = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {
        str(p): crc32(folder / p) for p in paths if p.parts[0] not in (_CHECKSUMS, pages.FOLDER)
    }
