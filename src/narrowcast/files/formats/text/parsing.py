"""A piece of text, whole lines of it, as a matrix of int64, uint64 or float64."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT64, DType
from narrowcast.files.formats.text.dialect import EMPTY_ROW, Dialect, decode
from narrowcast.files.formats.text.scanner import scan
from narrowcast.files.io.scratch import Bytes
from narrowcast.files.messages import counted

# From here up, float64 cannot hold every whole number.
_EXACT_LIMIT = 2**53
_GROUPED = re.compile(
    r"\s*[-+]?\d{1,3}([.,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]\d{3})+([.,]\d*)?\s*"
)


class BadLineError(Exception):
    """`line` counts from 0 within the piece."""

    def __init__(self, line: int, fault: str) -> None:
        self.line, self.fault = line, fault


class TooNarrowError(Exception):
    """A number that the integer type cannot hold."""


class Parsed(NamedTuple):
    values: NDArray[Any]
    skipped: int = 0
    """Comments, and empty rows after the last row of numbers."""
    first_empty: int | None = None
    """The line at which those empty rows begin. No later piece may have numbers."""


@dataclass(frozen=True)
class Parser:
    dialect: Dialect
    dtype: DType
    may_round_integers: bool

    def parse(self, text: Bytes, *, is_fast: bool) -> Parsed:
        """`text` ends with `PADDING`."""
        if is_fast and (scanned := scan(text, self.dialect, self.dtype)):
            with contextlib.suppress(BadLineError):  # Reading line by line finds its place.
                for position, start, stop in scanned.left:
                    scanned.values.flat[position] = self._number(
                        0, 0, decode(text.data[start:stop])
                    )
                return Parsed(scanned.values)
        return self._parse_lines(text.tobytes())

    def _parse_lines(self, text: bytes) -> Parsed:
        dialect, wanted = self.dialect, slice(self.dialect.columns.start, self.dialect.columns.stop)
        rows, skipped, first_empty = [], 0, None
        for number, line in enumerate(map(decode, text.splitlines())):
            fields = dialect.split(line, wanted)
            if not any(map(str.strip, fields)):
                skipped += bool(line.strip())
                if first_empty is None and dialect.is_empty_row(line, wanted):
                    first_empty = number
            elif first_empty is not None:
                raise BadLineError(first_empty, EMPTY_ROW)
            elif len(fields) != dialect.fields:
                raise BadLineError(number, self._ragged(len(fields)))
            else:
                rows.append(self._row(number, fields[wanted], "_" in line))
        values = np.array(rows, self.dtype.storage).reshape(len(rows), len(dialect.columns))
        return Parsed(values, skipped, first_empty)

    def _row(self, line: int, fields: list[str], has_underscore: bool) -> NDArray[Any]:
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
            self._number(line, *each) for each in zip(self.dialect.columns, fields, strict=True)
        ]
        return np.array(numbers, self.dtype.storage)

    def _number(self, line: int, column: int, field: str) -> float:
        text = field.strip().replace("\N{MINUS SIGN}", "-")
        try:
            if "_" in text or (self.dialect.decimal == "," and "." in text):
                raise ValueError
            value = float(text.replace(self.dialect.decimal, "."))
            whole = int(text) if text.lstrip("+-").isdecimal() else None
        except ValueError:
            raise BadLineError(line, self._not_a_number(column, field)) from None
        if self.dtype is not FLOAT64:
            if whole is None or not self.dtype.min <= whole <= self.dtype.max:
                raise TooNarrowError
            return whole
        if whole is not None and whole != value and not self.may_round_integers:
            raise BadLineError(
                line,
                f"has {text[:40]}, which float64 would round, beside numbers that no integer type "
                "holds.\nRead such columns apart with --columns, or allow it with --from f64.",
            )
        return value

    def _may_have_rounded(self, values: NDArray[Any]) -> bool:
        if self.dtype is not FLOAT64 or self.may_round_integers:
            return False
        return bool(np.fmax.reduce(np.abs(values), None, initial=0) >= _EXACT_LIMIT)

    def _ragged(self, count: int) -> str:
        return (
            f"has {counted(count, 'value')}, but the first row has {self.dialect.fields:,}.\n"
            "Skip lines before the data with --header N, or a last one that is cut with --salvage. "
            f"{self.dialect.hint}"
        )

    def _not_a_number(self, column: int, field: str) -> str:
        place = f"in column {column:,} (from 0)"
        if not field.strip():
            return f"has nothing {place}.\nWrite nan there, or use --columns A:B or --header N."
        hint = (
            "Leave out columns of text with --columns A:B, and lines of it with --header N. "
            f"{self.dialect.hint}"
        )
        if _GROUPED.fullmatch(field) or re.fullmatch(r"[-+\d\s]*[.,][\d\s]*", field):
            hint = (
                f"The decimal mark is taken to be '{self.dialect.decimal}'. Give --decimal, "
                "or save the numbers with no thousands separator."
            )
        return f"has {field[:40]!r} {place}, which is not a number.\n{hint}"
