"""Reads a CSV file whose first row names its columns."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rlhydra.errors import ConfigError

MAX_BYTES = 200_000_000
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Record(NamedTuple):
    place: str  # for a message
    cells: dict[str, str]

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise ConfigError(f"{self.place}: {column} is empty")
        return self.cells[column]

    def number(self, column: str) -> float:
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        if not (_NUMBER.fullmatch(text) and math.isfinite(float(text))):
            raise ConfigError(
                f"{self.place}: {column} is {self.cells[column]!r}. Write a plain number such as "
                "1234.5, with a decimal point and without units or separators of thousands"
            )
        return float(text)


class Sheet:
    """Its columns lie between commas, semicolons or tabs. A first line after a # is its `note`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ConfigError(f"{path} has over {MAX_BYTES / 1e6:g} MB; keep fewer steps")
            text = path.read_bytes().decode("utf-8-sig")
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
        note = re.match(r'\s*"?#[^\r\n]*|', text)
        self.note = note[0] if note else ""
        text = "\n" * self.note.count("\n") + text[len(self.note) :]
        first = re.match(r"[\s,;]*?([^\r\n]*[^\s,;][^\r\n]*)|", text)
        self._delimiter = max(",;\t", key=((first and first[1]) or "").count)
        self._reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=self._delimiter, skipinitialspace=True
        )
        self._rows = self._filled_rows()
        self.header: list[str] = next(self._rows, [])
        self.columns = [name.lower() for name in self.header]

    def records(self, needed: Sequence[str]) -> Iterator[Record]:
        """Once. Their cells are by the columns' names in lower case."""
        if wrong := [name for name in needed if self.columns.count(name) != 1]:
            raise ConfigError(
                f"{self.path}: its first row must name each of {', '.join(needed)} once, but has "
                f"{self.columns.count(wrong[0])} of {wrong[0]}: "
                f"{self._delimiter.join(self.columns)[:200]}"
            )
        for cells in self._rows:
            place = f"{self.path}, line {self._reader.line_num}"
            cells += [""] * (len(self.columns) - len(cells))
            if any(cells[len(self.columns) :]):
                raise ConfigError(f"{place}: has more cells than the first row. A stray comma?")
            yield Record(place, dict(zip(self.columns, cells, strict=False)))

    def _filled_rows(self) -> Iterator[list[str]]:
        try:
            yield from (cells for row in self._reader if any(cells := [x.strip() for x in row]))
        except csv.Error as error:
            raise ConfigError(f"{self.path}, line {self._reader.line_num}: {error}") from None
