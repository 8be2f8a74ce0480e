"""The `inputs` of run.json: the code, packages, data and first weights that a run was made from."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from rlhydra.system.files import read_bytes

# Among the names of data. That of a file begins with / or, in the working directory, with ./
DATASET, SOURCE_POLICY = "dataset", "init.run"
OPPONENTS = ("env.opponent", "eval.opponent")  # where these name a stored policy
MODELS = (".xml", ".urdf")  # which simulators open in C
DIGITS = 12  # of a hash that tells versions apart
_MAX_LISTED = 20  # files, in run.json itself


class Code(msgspec.Struct):
    """From this progress on, the run had this code. A unit is a package or a module."""

    progress: int
    digests: dict[str, str] = {}  # of each unit
    syntax: dict[str, str] = {}  # of each of the user's units, without comments and layout
    snapshot: str | None = None  # the file that has them, from the run directory
    packages: dict[str, str] = {}

    def changed_in(self, later: "Code") -> list[str]:
        """The units in which more than comments and layout differ."""
        return [
            unit
            for unit, digest in self.digests.items()
            if later.digests.get(unit, digest) != digest
            and self.syntax.get(unit, digest) != later.syntax.get(unit)
        ]


class Content(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of a piece of data. A file is hashed again only if its size or time is another."""

    digest: str
    size: int = -1
    mtime_ns: int = 0
    volatile: bool = False  # the run itself may write it, in a way that cannot be seen
    first: str | None = None  # the digest behind the first steps, if that was another

    @property
    def version(self) -> str:
        return " then ".join(d[:DIGITS] for d in (self.first, self.digest) if d)


class Source(msgspec.Struct):
    """What a run took from `init.run`."""

    run: str
    policy: str
    progress: int  # of that run, when it had these weights
    weights_sha256: str  # of a checkpoint as in its run.json; of a snapshot, of its own weights
    parts: list[str]
    replay_steps: int


class InputRecord(msgspec.Struct, omit_defaults=True):
    """Before a run has started, `data` is what the command that submitted it found."""

    code: list[Code] = []  # a new entry wherever it changed
    data: dict[str, Content] = {}
    more_data: bool = False  # inputs.jsonl has the other files
    source: Source | None = None
    submitted_ns: int | None = None  # the same for all runs of one command
    refused: bool = False  # its last start was stopped by changed data

    def begin_code(self, new: Code, kept_before: int) -> list[str]:
        """Drops the entries of steps that were lost. Returns the units that have changed."""
        self.code = [code for code in self.code if code.progress < kept_before]
        changed = self.code[-1].changed_in(new) if self.code else []
        if not self.code or msgspec.structs.replace(self.code[-1], progress=new.progress) != new:
            self.code.append(new)
        return changed

    def all_data(self, overflow: Path) -> dict[str, Content]:
        lines = map(parse_line, self.more_lines(overflow))
        more = {name: content for name, content in dict(filter(None, lines)).items() if content}
        return more | self.data

    def more_lines(self, overflow: Path) -> list[bytes]:
        with suppress(FileNotFoundError):
            return read_bytes(overflow).splitlines() if self.more_data else []
        return []

    def update_data(self, news: Mapping[str, Content | None], overflow: Path) -> None:
        """None takes a name out. Lines are only ever added, and the last for a name holds."""
        lines = []
        for name, content in news.items():
            has_room = not self.more_data and len(self.data) < _MAX_LISTED
            if content and (has_room or name in self.data or not is_file(name)):
                self.data[name] = content
            elif content or (not self.data.pop(name, None) and self.more_data):
                lines.append(json.dumps([name, msgspec.to_builtins(content)]))
        if lines:
            with overflow.open("a" if self.more_data else "w") as file:
                file.write("\n".join(["", *lines]))  # a kill may have cut the last one short
            self.more_data = True

    def forget_data(self, keep_dataset: bool) -> None:
        self.data = {name: c for name, c in self.data.items() if name == DATASET and keep_dataset}
        self.more_data = False


def is_file(name: str) -> bool:
    return name.startswith(("/", "./"))


def shown(name: str) -> str:
    return name.removeprefix("./")


def parse_line(line: bytes) -> tuple[str, Content | None] | None:
    """Of inputs.jsonl. None if it is empty or was cut short."""
    try:
        return _LINE.decode(line)
    except ValueError:
        return None


_LINE = msgspec.json.Decoder(tuple[str, Content | None])
