"""Decides for every command whether a file may be replaced, and who may read what is written.

A file is replaced only if we wrote it and it is unchanged since, which a hidden list of hashes in
its folder tells. An output is never more readable than its `sources`, or than what it replaces.
`option` is what the user typed to choose the place, such as --out.
"""

import functools
import hashlib
import itertools
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from rlhydra.errors import ConfigError
from rlhydra.system.files import read_bytes, sync_folder, write_bytes

LEDGER = ".rlhydra-files.json"


class _Written(msgspec.Struct):
    series: str | None  # files of one series are replaced together
    hashes: list[str]  # two while it is being replaced, so that a kill leaves it ours


def write_files(
    folder: Path,
    files: Mapping[str, bytes],
    option: str,
    sources: Iterable[Path] = (),
    series: str | None = None,
) -> None:
    """Writes none unless it may write all. Our other files of the `series` go, being stale."""
    paths = [folder / name for name in files]
    with _naming(option), no_more_readable_than([*sources, *paths], folder):
        require_replaceable(paths, option)
        folder.mkdir(parents=True, exist_ok=True)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        with _recording(folder, hashes, series) as ledger:
            for name, content in files.items():
                write_bytes(folder / name, content)
            for name in [n for n in ledger if n not in files and ledger[n].series == series]:
                if series and is_replaceable(folder / name):
                    (folder / name).unlink(missing_ok=True)
                    del ledger[name]


@contextmanager
def output_file(path: Path, option: str, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields an empty file, which becomes `path` once it is complete."""
    partial = _partial(path)
    with _naming(option), no_more_readable_than([*sources, path], path.parent):
        require_replaceable([path], option)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    try:
        yield partial
        with _naming(option), no_more_readable_than([partial], path.parent):
            require_replaceable([path], option)
            with _recording(path.parent, {path.name: _hash(partial)}, None):
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def output_folder(path: Path, option: str, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields an empty folder, which becomes `path` once it is complete. Nothing is replaced."""
    require_empty(path := path.resolve(), option)
    partial = _partial(path)
    with no_more_readable_than([*sources, path], path.parent):
        with _naming(option):
            partial.mkdir(parents=True)
        try:
            yield partial
            sync_folder(partial)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise
    try:
        partial.rename(path)  # which fails if anything is in there by now
    except OSError as error:
        raise ConfigError(
            f"{option}: {path}: {error.strerror}. The result is in {partial}"
        ) from None


def require_empty(path: Path, option: str) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ConfigError(f"{option}: {path} is taken")


def require_replaceable(paths: Iterable[Path], option: str) -> None:
    if theirs := [str(path) for path in paths if not is_replaceable(path)]:
        raise ConfigError(
            f"{option}: this would overwrite {', '.join(theirs)}, which rlhydra did not write or "
            "which has been changed since. Move that away, or choose another place."
        )


def is_replaceable(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    written = _ledger(path.parent).get(path.name)
    if written is None or path.is_symlink() or not path.is_file():
        return False
    return _hash(path) in written.hashes


def set_aside(path: Path) -> None:
    """Makes room for a file that users are invited to edit. Theirs becomes NAME.edited.EXT."""
    if not is_replaceable(path):
        names = (path.with_stem(f"{path.stem}.edited{n or ''}") for n in itertools.count())
        path.rename(next(name for name in names if not os.path.lexists(name)))


@contextmanager
def no_more_readable_than(sources: Iterable[Path], folder: Path) -> Iterator[None]:
    """Meanwhile, what is created in `folder` is closed to all who cannot read the `sources`."""
    folder = folder.resolve()
    around = [folder, *folder.parents]
    nearest = next(path for path in around if path.exists()).stat()
    group = nearest.st_gid if nearest.st_mode & stat.S_ISGID else os.getegid()

    @functools.cache
    def shut_out(path: Path, right: int) -> int:
        """As bits of a umask. A folder around both shuts the same users out of both."""
        if path in around and right == stat.S_IXOTH:
            return 0
        status, above = path.stat(), shut_out(path.parent, stat.S_IXOTH)
        if status.st_mode & right:
            return above
        return above | (0o007 if status.st_gid == group and status.st_mode & right << 3 else 0o077)

    bits = 0
    for source in sources:
        with suppress(FileNotFoundError, NotADirectoryError):
            bits |= shut_out(source.resolve(), stat.S_IROTH)
    before = os.umask(0o077)
    os.umask(before | bits)
    try:
        yield
    finally:
        os.umask(before)


@contextmanager
def _recording(
    folder: Path, hashes: Mapping[str, str], series: str | None
) -> Iterator[dict[str, _Written]]:
    ledger = _ledger(folder)
    for name, digest in hashes.items():
        ledger[name] = _Written(series, [*(ledger[name].hashes if name in ledger else ()), digest])
    write_bytes(folder / LEDGER, msgspec.json.encode(ledger))
    yield ledger
    ledger |= {name: _Written(series, [digest]) for name, digest in hashes.items()}
    write_bytes(folder / LEDGER, msgspec.json.encode(ledger))


def _ledger(folder: Path) -> dict[str, _Written]:
    try:
        ledger = msgspec.json.decode(read_bytes(folder / LEDGER), type=dict[str, _Written])
    except (OSError, msgspec.DecodeError):  # then no file is known to be ours
        return {}
    return {name: written for name, written in ledger.items() if "/" not in name}


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def _naming(option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{option}: cannot write there: {error}") from None
