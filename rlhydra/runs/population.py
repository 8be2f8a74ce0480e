"""population.json: who descends from whom in population-based training, and with which values."""

import itertools
from pathlib import Path

import msgspec

from rlhydra.errors import RunDirectoryError
from rlhydra.system.files import read_bytes, write_json

POPULATION_FILE = "population.json"


class Member(msgspec.Struct):
    """One member in one generation."""

    parent: int  # the member whose checkpoint it went on from, which may be itself
    values: dict[str, float]  # of the searched keys
    progress: int | None = None  # where it stopped; None until all of its generation have
    score: float | None = None  # None also if it diverged
    excess: float = 0.0  # of its cost, over agent.cost_limit


class Population(msgspec.Struct):
    question: list[str]  # the overrides and settings that its result depends on
    metric: str
    unit: str
    generations: list[list[Member]]
    copied: int = 1  # how many generations' members have their parents' checkpoints
    winner: int | None = None

    @classmethod
    def read(cls, sweep: Path) -> "Population | None":
        try:
            return msgspec.json.decode(read_bytes(sweep / POPULATION_FILE), type=cls)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise RunDirectoryError(f"Cannot read {sweep / POPULATION_FILE}: {error}") from None

    def write(self, sweep: Path) -> None:
        write_json(sweep / POPULATION_FILE, msgspec.to_builtins(self))

    def lineage(self, member: int) -> list[int]:
        """Which member was its ancestor in each generation, ending with itself."""
        members = [member]
        for generation in reversed(self.generations[1:]):
            members.append(generation[members[-1]].parent)
        return members[::-1]

    def schedule(self, member: int, key: str) -> dict[int, float]:
        """The points at which its lineage's value changes.

        A new value holds from just after its parent stopped. A checkpoint already has the values
        for its own step, so only then does one unbroken run do the same.
        """
        ancestors = [g[m] for g, m in zip(self.generations, self.lineage(member), strict=True)]
        points = {0: ancestors[0].values[key]}
        for before, after in itertools.pairwise(ancestors):
            if before.values[key] != after.values[key]:
                assert before.progress is not None
                points.setdefault(before.progress, before.values[key])
                points[before.progress + 1] = after.values[key]
        return points
