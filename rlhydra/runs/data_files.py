"""Which files are a run's data, what they are called in its record, and their hashes."""

import functools
import hashlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlhydra.config.changes import is_free
from rlhydra.errors import RunDirectoryError
from rlhydra.redaction import is_secret_key, is_secret_variable, masked_text
from rlhydra.runs.input_record import DIGITS, Content, is_file
from rlhydra.runs.layout import Layout
from rlhydra.runs.manifest import Manifest
from rlhydra.runs.private_files import has_secret_name, is_bare_secret, without_secrets
from rlhydra.system.opened_files import is_library, read_journal

_SYSTEM = re.compile(
    r"/(proc|sys|etc|dev(?!/shm/)|run(?!/media/)|var/(log|lib|cache|run|spool)"
    r"|(usr/(local/)?)?(s?bin|lib(64|exec)?|share|include|cuda[^/]*))/"
)
_OF_THE_INSTALLATION = tuple(
    f"{prefix}/{folder}/"
    for prefix in (sys.prefix, sys.base_prefix)
    for folder in ("bin", "etc", "lib", "share", "ssl")
)
_OF_TOOLS = re.compile(r"/(\.[^/]|__pycache__/)|\.(egg|dist)-info/")  # such as .git/ and .netrc
_OF_A_RUN = {
    *("config.yaml", "run.json", "inputs.jsonl", "job.json", "metrics.jsonl"),
    *("checkpoints", "code", "logs", "policy", "tensorboard", "wandb"),
}
_KEY_OF_AN_OUTPUT = re.compile(r"(?<![a-z])(log|out|output|save|cache)(s|file|path)?(?![a-z])")
_PLACE = re.compile(r"[_.-]?(file|path|filename)$", re.IGNORECASE)
_HINTS_OF_SECRETS = (b"token", b"secret", b"pass", b"key", b"auth", b"cred", b"bearer", b"_pat")
_LARGEST_SETTINGS_BYTES = 1_000_000


class DataFiles:
    """Of one config. Names start from `folder`, so that a project may be moved or copied."""

    def __init__(self, values: Mapping[str, Any], folder: str) -> None:
        self._folder = folder if Path(folder).is_dir() else str(Path.cwd())
        self._bases = [f"{base}/" for base in (self._folder, Path.cwd()) if str(base) != "/"]
        self.named: list[str] = []  # the paths of the files that the config names
        settings = values.get("redact") or {}
        secrets = [text for name, text in os.environ.items() if _is_secret_place(name)]
        for key, text in texts_in(values):
            if not ({".", "/"} & set(text) and os.path.isfile(path := self._place(text))):  # noqa: PTH113
                continue
            if is_secret_key(key, settings) or is_secret_key(_PLACE.sub("", key), settings):
                secrets.append(text)
            elif _may_name_data(key):
                self.named.append(path)
        self._secrets = {os.path.realpath(self._place(text)) for text in secrets}
        self.name_of = functools.cache(self._name_of)
        self._is_run = functools.cache(_is_run)

    def path_of(self, name: str) -> str:
        return str(Path(self._folder, name))

    def _name_of(self, path: str) -> str | None:
        """None unless the file at this absolute path is data."""
        real = os.path.realpath(path)
        plain = real if "/../" in path else os.path.normpath(path)
        inside = (f"./{p[len(b) :]}" for p in (plain, real) for b in self._bases if p.startswith(b))
        name = next(inside, plain)
        is_system = name[0] == "/" and _SYSTEM.match(name)
        is_installed = is_library(real) or real.startswith(_OF_THE_INSTALLATION)
        is_other = is_system or is_installed or _OF_TOOLS.search(name)
        if (is_other and path not in self.named) or self._is_our_output(Path(real)):
            return None
        if real in self._secrets or has_secret_name(Path(name)) or masked_text(name) != name:
            return None
        return os.fsencode(name).decode(errors="backslashreplace")

    def _is_our_output(self, path: Path) -> bool:
        parts = (path, *path.parents)
        return any(part.name in _OF_A_RUN and self._is_run(part.parent) for part in parts)

    def _place(self, text: str) -> str:
        """Unlike pathlib, os.path takes any text."""
        return os.path.join(self._folder, os.path.expanduser(text))  # noqa: PTH111, PTH118


@functools.lru_cache(maxsize=4096)  # the runs of a sweep share their files
def file_digest(path: str, size: int, mtime_ns: int) -> str | None:
    """Without secrets, so that a new token is no change. None if the file is only a secret."""
    with Path(path).open("rb") as file:
        if size > _LARGEST_SETTINGS_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]
        content = file.read()
    if is_bare_secret(content):
        return None
    lowered = b"" if b"\0" in content else content.lower()
    if any(hint in lowered for hint in (*_HINTS_OF_SECRETS, b"://")):  # the search is slow
        content = without_secrets(Path(path).name, content)
    return hashlib.sha256(content).hexdigest()[:DIGITS]


class WritesNearby:
    """The files that the user's code has written in a folder's runs."""

    def __init__(self, folder: Path) -> None:
        self._writes: dict[frozenset[tuple[str, str]], set[bytes]] = defaultdict(set)  # by data
        for run in map(Layout, folder.glob("*")):
            with suppress(RunDirectoryError):
                if written := read_journal(run.written_folder):
                    data = Manifest.read(run.manifest_file).inputs.data
                    self._writes[_file_versions(data)] |= written

    def explain(self, path: bytes, data: Mapping[str, Content]) -> bool:
        """Whether they wrote it, from nothing that a run with this `data` has not read too.

        Otherwise it is a cache of other files, and all that such a run knows of those.
        """
        known = _file_versions(data)
        sources = [read for read, written in self._writes.items() if path in written]
        return bool(sources) and all(read <= known for read in sources)


def _file_versions(data: Mapping[str, Content]) -> frozenset[tuple[str, str]]:
    return frozenset((name, content.digest) for name, content in data.items() if is_file(name))


def real_path(path: str | Path) -> bytes:
    return os.fsencode(os.path.realpath(path))


def texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """With their dotted keys."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from texts_in(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from texts_in(inner, key)


def _may_name_data(key: str) -> bool:
    """The dataset and `init.run` are recorded by what they hold."""
    is_ours = is_free(key) or key.startswith(("dataset.", "init."))
    return not (is_ours or _KEY_OF_AN_OUTPUT.search(key.rpartition(".")[2].lower()))


@functools.cache
def _is_secret_place(variable: str) -> bool:
    return is_secret_variable(_PLACE.sub("", variable), {})


def _is_run(folder: Path) -> bool:
    run = Layout(folder)
    return all(map(os.path.exists, (run.manifest_file, run.config_file)))
