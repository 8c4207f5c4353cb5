"""CSV tables, as programs and spreadsheets write them."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from symtrail.errors import InvalidInputError, LimitError
from symtrail.files import table
from symtrail.files.source import Chunk, Source

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_MAX_LINE = 16 << 20
_CELLS_AT_ONCE = 200_000
_TRUE = "1 1.0 1,0 true t yes y wahr vrai verdadero vero waar"
_FALSE = "0 0.0 0,0 false f no n falsch faux falso onwaar"
_FLAG_WORDS = {"": 0.0} | dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def open_csv(path: Path, decimal: str | None = None) -> Source:
    def chunks() -> Iterator[Chunk]:
        # Only headers and numbers are read, so a stray byte elsewhere does no harm.
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from table.chunks_of(_blocks(_lines(file), decimal), "line")

    return Source(chunks)


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise LimitError(f"a line is longer than {_MAX_LINE >> 20} MiB")
        yield line


def _header(lines: Iterator[str]) -> tuple[list[str], str, int]:
    """The column names, the delimiter and the header's line number."""
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), 1):
        if "\0" in line:
            raise InvalidInputError("it is UTF-16 or no text at all; save it as CSV UTF-8")
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len({"observation", "action", "reward"} & set(map(table.role_of, names))) > 1:
                return names, delimiter, number
    raise InvalidInputError(
        f"none of its first {_TITLE_LINES} lines is a header with observation, action and reward "
        "columns, between commas, semicolons, tabs or bars"
    )


def _blocks(lines: Iterator[str], decimal: str | None) -> Iterator[table.Rows]:
    try:
        names, delimiter, offset = _header(lines)
        roles, numbers = table.columns_by_role(names), _Numbers(decimal, delimiter)
        rows = _rows(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), names, offset)
        while block := list(itertools.islice(rows, _CELLS_AT_ONCE // len(names) + 1)):
            line_numbers, *cells = zip(*block, strict=True)
            found = {"line": np.array(line_numbers)}
            for role, positions in roles.items():
                parsed = [
                    numbers.column(role, cells[at], names[at], line_numbers) for at in positions
                ]
                found[role] = np.column_stack(parsed) if "observation" in role else parsed[0]
            yield found
    except csv.Error as error:
        raise InvalidInputError(f"it is not valid CSV: {error}") from None
    numbers.require_unambiguous()


def _rows(reader: Any, names: list[str], offset: int) -> Iterator[list]:
    """Each row's line number and cells, without blank rows and repeats of the header."""
    for cells in reader:
        if not "".join(cells).strip() or cells == names:
            continue
        line = offset + reader.line_num
        if len(cells) != len(names):
            # Some programs drop or add blank cells at the end. Other cells would be misplaced.
            needed = [table.role_of(name) for name in names[len(cells) :]]
            cut = any(role and role not in ("action", "reward", *table.FLAGS) for role in needed)
            if cut or "".join(cells[len(names) :]).strip():
                raise InvalidInputError(
                    f"line {line} has {len(cells)} cells, but the header has {len(names)}"
                )
            cells = (cells + [""] * len(needed))[: len(names)]
        yield [line, *cells]


class _Numbers:
    """Reads cells as numbers, and keeps track of what says which mark is the decimal one."""

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        self._mark = decimal
        # Programs that put commas between cells never put a point between thousands.
        self._certain_marks = {decimal, "." if delimiter == "," else None}
        self._told = decimal is not None
        self._doubt = ""

    def column(
        self, role: str, cells: tuple[str, ...], name: str, lines: tuple[int, ...]
    ) -> np.ndarray:
        if role == "episode":
            return np.array([cell.strip() for cell in cells], object)
        values = {}
        for cell in dict.fromkeys(cells):
            try:
                text = cell.strip()
                values[cell] = _flag(text) if role in table.FLAGS else self._number(text)
            except ValueError as error:
                place = f"line {lines[cells.index(cell)]}, column {name.strip()!r}"
                raise InvalidInputError(f"{place}: {cell[:40]!r} {error}") from None
            if self._mark and not self._doubt and self._mark in cell:
                self._doubt = f"line {lines[cells.index(cell)]}: {text!r}"
        return np.array([values[cell] for cell in cells])

    def require_unambiguous(self) -> None:
        if self._mark not in self._certain_marks:
            raise InvalidInputError(
                f"{self._doubt} could hold a decimal mark or a thousands separator, and no other "
                "number settles it; say which is the decimal mark with --decimal"
            )

    def _number(self, text: str) -> float:
        if not text:
            return np.nan
        text = text.replace("−", "-")
        if "," in text or "." in text:
            self._mark = self._mark or ("," if text.rfind(",") > text.rfind(".") else ".")
            other = "." if self._mark == "," else ","
            if other in text:
                grouped = rf"[+-]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{self._mark}\d*)?"
                if not (re.fullmatch(grouped, text) and (self._told or self._mark in text)):
                    raise ValueError(
                        f"has a {other!r}, but the decimal mark is {self._mark!r}; if one of them "
                        "separates thousands, say which is the decimal mark with --decimal"
                    )
            if self._mark not in self._certain_marks and not _COULD_BE_THOUSANDS.fullmatch(text):
                self._certain_marks.add(self._mark)
            text = text.replace(other, "").replace(",", ".")
        try:
            number = float(text)
        except ValueError:
            raise ValueError("is not a number") from None
        if number != number:
            raise ValueError("is not a number; leave the cell blank if it has no value")
        return number


def _flag(text: str) -> float:
    if text.casefold() not in _FLAG_WORDS:
        raise ValueError("is neither true nor false")
    return _FLAG_WORDS[text.casefold()]
