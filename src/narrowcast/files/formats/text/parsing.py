"""A piece of text, whole lines of it, as a matrix of int64, uint64 or float64."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT64, DType
from narrowcast.files.formats.text.dialect import Dialect, decode, empty_row
from narrowcast.files.formats.text.scanner import PADDING, scan
from narrowcast.files.io.scratch import Bytes
from narrowcast.files.messages import counted

# From here up, float64 cannot hold every whole number.
_EXACT_LIMIT = 2**53
_GROUPED = re.compile(
    r"\s*[-+]?\d{1,3}([.,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3})+([.,]\d*)?\s*"
)


class BadLineError(Exception):
    """`offset` is where the line starts within the piece."""

    def __init__(self, offset: int, fault: str) -> None:
        self.offset, self.fault = offset, fault


class TooNarrowError(Exception):
    """A number that the integer type cannot hold."""


class Parsed(NamedTuple):
    values: NDArray[Any]
    skipped: int = 0
    """Comments, and empty rows after the last row of numbers."""
    first_empty: int | None = None
    """The offset at which those empty rows begin. No later piece may have numbers."""


@dataclass(frozen=True)
class PieceParser:
    dialect: Dialect
    dtype: DType
    may_round_integers: bool
    # Python parses on one thread at a time anyway, and needs ten times a piece's size in memory.
    _slow_turn: threading.Lock = field(default_factory=threading.Lock)

    def parse(self, text: Bytes, *, is_fast: bool) -> Parsed:
        """`text` ends with `PADDING`."""
        if is_fast and (scanned := scan(text, self.dialect, self.dtype)):
            with contextlib.suppress(BadLineError):  # Reading line by line finds its place.
                for position, start, stop in scanned.left:
                    cell = decode(text.data[start:stop])
                    scanned.values.flat[position] = self._number(0, 0, cell)
                return Parsed(scanned.values)
        with self._slow_turn:
            return self._parse_lines(text[: -len(PADDING)].tobytes())

    def _parse_lines(self, text: bytes) -> Parsed:
        dialect, rows, skipped, first_empty = self.dialect, [], 0, None
        for offset, line in dialect.lines(text):
            fields = dialect.split(line)
            if dialect.fields == 1 and line.strip() == '""':
                raise BadLineError(offset, "is a row of empty cells. Write nan, or delete it.")
            if not any(map(str.strip, fields)):
                is_empty_row = dialect.is_empty_row(line)
                skipped += is_empty_row or bool(line.strip())
                if first_empty is None and is_empty_row:
                    first_empty = offset
            elif first_empty is not None:
                raise BadLineError(first_empty, empty_row())
            elif len(fields) != dialect.fields:
                raise BadLineError(offset, self._ragged(len(fields)))
            else:
                rows.append(self._row(offset, dialect.chosen(fields), "_" in line))
        values = np.array(rows, self.dtype.storage).reshape(len(rows), len(dialect.columns))
        return Parsed(values, skipped, first_empty)

    def _row(self, offset: int, fields: list[str], has_underscore: bool) -> NDArray[Any]:
        try:
            if has_underscore or self.dialect.decimal != ".":
                raise ValueError
            convert: Callable[[str], float] = float if self.dtype is FLOAT64 else int
            row = np.fromiter(map(convert, fields), self.dtype.storage, len(fields))
            if not self._may_have_rounded(row):
                return row
        except (ValueError, OverflowError):
            pass
        numbers = [
            self._number(offset, *each) for each in zip(self.dialect.columns, fields, strict=True)
        ]
        return np.array(numbers, self.dtype.storage)

    def _number(self, offset: int, column: int, cell: str) -> float:
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        try:
            if "_" in text or (self.dialect.decimal == "," and "." in text):
                raise ValueError
            value = float(text.replace(self.dialect.decimal, "."))
            whole = int(text) if text.lstrip("+-").isdecimal() else None
        except ValueError:
            raise BadLineError(offset, self._not_a_number(column, cell)) from None
        if self.dtype is not FLOAT64:
            if whole is None or not self.dtype.min <= whole <= self.dtype.max:
                raise TooNarrowError
            return whole
        if whole is not None and whole != value and not self.may_round_integers:
            raise BadLineError(
                offset,
                f"has {text[:40]}, which float64 would round, beside numbers that no integer type "
                f"holds.\nRead such columns apart with {option('columns')}, or allow the rounding "
                f"with {option('from_', 'float64')}.",
            )
        return value

    def _may_have_rounded(self, values: NDArray[Any]) -> bool:
        if self.dtype is not FLOAT64 or self.may_round_integers:
            return False
        return bool(np.fmax.reduce(np.abs(values), None, initial=0) >= _EXACT_LIMIT)

    def _ragged(self, count: int) -> str:
        return (
            f"has {counted(count, 'value')}, but the first row has {self.dialect.fields:,}.\n"
            f"Skip lines before the data with {option('header')}, or a last one that is cut with "
            f"{option('salvage', True)}. {self.dialect.hint}"
        )

    def _not_a_number(self, column: int, cell: str) -> str:
        place = f"in column {column:,} (from 0)"
        columns, header = option("columns"), option("header")
        if not cell.strip():
            return f"has nothing {place}.\nWrite nan there, or use {columns} or {header}."
        hint = (
            f"Leave out columns of text with {columns}, and lines of it with {header}. "
            f"{self.dialect.hint}"
        )
        if _GROUPED.fullmatch(cell) or re.fullmatch(r"[-+\d\s]*[.,][\d\s]*", cell):
            hint = (
                f"The decimal mark is taken to be '{self.dialect.decimal}'. "
                f"Give {option('decimal')}, or save the numbers with no thousands separator."
            )
        return f"has {cell[:40]!r} {place}, which is not a number.\n{hint}"
