"""What the probe notes of a trial run, in that run's directory."""

from pathlib import Path

import msgspec

from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

_FILE = "check.msgpack"


class Digests(msgspec.Struct):
    """Digests by name, between two iterations."""

    weights: dict[str, list[str]]  # of each variable in each of the agent's parts
    attributes: dict[str, str]  # of the agent's and the callbacks' plain Python values


class Notes(msgspec.Struct):
    names: dict[str, list[str]] = {}  # of each part's variables
    moments: dict[int, Digests] = {}  # by progress; -1 is the start
    first_steps: Segment | None = None  # of the greedy policy, before any update
    last_steps: Segment | None = None

    @classmethod
    def read(cls, folder: Path) -> "Notes":
        return from_bytes((folder / _FILE).read_bytes(), cls)

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(to_bytes(self))

    @property
    def start(self) -> Digests:
        return self.moments[-1]

    @property
    def end(self) -> Digests:
        return self.moments[max(self.moments)]
