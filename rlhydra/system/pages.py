"""Large arrays that are saved in pages, of which a save writes only those that changed.

An unchanged page is a hard link to the last save's file, so each folder is whole by itself. Since
folders then share their bytes, every page is written twice, and a damaged copy is mended from the
other. A page's name ends in its CRC-32.
"""

import logging
import os
import re
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.system.files import is_sound_file, link_or_copy

FOLDER = "pages"
_NUMBERS = re.compile(r"\.(\d+)\.(\d+)\.\d+")  # in a page's name: first row, rows and checksum
_COPIES = ("a", "b")
_SMALL_BYTES = 1 << 20  # an array up to this size is simply written again
_PAGE_BYTES = (1 << 18, 1 << 23)
_PAGES = 256  # in a full array, as far as those sizes allow
log = logging.getLogger(__name__)


class PagedArray:
    """Read `values`, but write through `[]`, which notes the pages. It starts as zeros."""

    def __init__(
        self, rows: int, shape: tuple[int, ...], dtype: Any, expected_rows: int = 0
    ) -> None:
        self.values = np.zeros((rows, *shape), dtype)  # memory is committed once it is written
        row_bytes = max(1, self.values.itemsize * int(np.prod(shape)))
        page_bytes = np.clip(max(rows, expected_rows) * row_bytes // _PAGES, *_PAGE_BYTES)
        self.page_rows = max(1, int(page_bytes) // row_bytes)
        self.saved: dict[int, str] = {}  # the file name of each page that is as it was saved

    def __setitem__(self, rows: Any, values: Any) -> None:
        self.values[rows] = values
        if self.saved:
            for page in np.unique(np.asarray(rows) // self.page_rows).tolist():
                self.saved.pop(page, None)

    def grow(self, rows: int) -> None:
        """In place, so that there are never two copies. No view of `values` may be held."""
        self.values.resize((rows, *self.values.shape[1:]), refcheck=False)


ArraysInUse = Mapping[str, tuple[PagedArray, int]]  # arrays by name, and how many rows are in use


def save_arrays(file: Path, arrays: ArraysInUse, earlier: Path | None) -> None:
    """Small ones go into `file`, and pages beside it. `earlier` is the last save's folder."""
    folder = file.parent
    with file.open("wb") as small:
        for name, (array, rows) in arrays.items():
            if (used := array.values[:rows]).nbytes <= _SMALL_BYTES:
                small.write(used.data)
                continue
            for page, start in enumerate(range(0, rows, array.page_rows)):
                content = used[start : start + array.page_rows]
                stem = f"{name}.{start}.{len(content)}."
                if not _linked(array.saved.get(page, ""), stem, earlier, folder):
                    array.saved[page] = _written(stem, content, folder)


def load_arrays(file: Path, arrays: ArraysInUse) -> None:
    with file.open("rb") as small:
        for name, (array, rows) in arrays.items():
            if (used := array.values[:rows]).nbytes <= _SMALL_BYTES:
                small.readinto(used.data)
                continue
            for path in (file.parent / FOLDER / _COPIES[0]).glob(f"{name}.*"):
                if not (numbers := _NUMBERS.fullmatch(path.name.removeprefix(name))):
                    continue  # a stray file
                start, count = map(int, numbers.groups())
                with path.open("rb") as page:
                    page.readinto(used[start : start + count].data)
                if start % array.page_rows == 0:
                    array.saved[start // array.page_rows] = path.name


def page_names(folder: Path) -> list[str]:
    return sorted(path.name for path in (folder / FOLDER / _COPIES[0]).glob("[!.]*"))


def mend_pages(folder: Path, names: list[str]) -> bool:
    """Whether each of these pages has a sound copy. Any other copy is then made sound too."""
    for name in names:
        paths = [folder / FOLDER / copy / name for copy in _COPIES]
        sound = [path for path in paths if is_sound_file(path, int(name.rpartition(".")[2]))]
        if not sound:
            return False
        for path in set(paths) - set(sound):
            log.warning("%s is damaged; mending it from its copy", path)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(sound[0].read_bytes())
    return True


def share_or_copy(source: str, target: str) -> None:
    """A page never changes, so a hard link is as good as a copy. Any other file is copied."""
    (link_or_copy if Path(source).parent.parent.name == FOLDER else shutil.copy2)(source, target)


def _linked(name: str, stem: str, earlier: Path | None, folder: Path) -> bool:
    if earlier is None or not name.startswith(stem):
        return False
    try:
        for copy in _COPIES:
            (folder / FOLDER / copy).mkdir(parents=True, exist_ok=True)
            os.link(earlier / FOLDER / copy / name, folder / FOLDER / copy / name)
    except OSError:  # the file is gone, or the file system has no links
        (folder / FOLDER / _COPIES[0] / name).unlink(missing_ok=True)
        return False
    return True


def _written(stem: str, content: np.ndarray, folder: Path) -> str:
    name = f"{stem}{zlib.crc32(content.data)}"
    for copy in _COPIES:
        (folder / FOLDER / copy).mkdir(parents=True, exist_ok=True)
        (folder / FOLDER / copy / name).write_bytes(content.data)
    return name
