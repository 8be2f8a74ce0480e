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


def read_tidy(path: Path, needed: Sequence[str]) -> Iterator[Record]:
    """Columns may come in any order and case, between commas, semicolons or tabs."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} has over {MAX_BYTES / 1e6:g} MB; keep fewer steps")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    first = re.match(r"[\s,;]*?([^\r\n]*[^\s,;][^\r\n]*)|", text)
    delimiter = max(",;\t", key=((first and first[1]) or "").count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
        header = [name.lower() for name in next(rows, [])]
        if wrong := [name for name in needed if header.count(name) != 1]:
            raise ConfigError(
                f"{path}: its first row must name each of {', '.join(needed)} once, but has "
                f"{header.count(wrong[0])} of {wrong[0]}: {delimiter.join(header)[:200]}"
            )
        for cells in rows:
            place = f"{path}, line {reader.line_num}"
            cells += [""] * (len(header) - len(cells))
            if any(cells[len(header) :]):
                raise ConfigError(f"{place}: has more cells than the first row. A stray comma?")
            yield Record(place, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise ConfigError(f"{path}, line {reader.line_num}: {error}") from None
