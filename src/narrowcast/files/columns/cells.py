"""Vectors that are written as text, one to a cell or a line, as in "[0.1, 0.2]".

Python's `float` defines what is read, and explains what is refused. The scanner of the text format
takes over for long runs of plain numbers.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT64
from narrowcast.files.formats.text.dialect import SPACES, Dialect, decode
from narrowcast.files.formats.text.scanner import FAST_BYTES, PADDING, scan
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes
from narrowcast.files.messages import counted

Values = NDArray[np.float64]

# At least two values in brackets. The first is a number, if only as NumPy 2 prints its scalars.
LIST = rb"\[\s*(?:[-+]?(?:\.?\d|(?i:nan|inf))|np\.)[^\s,\[\]\"]*[\s,]+[^\s\[\]\"][^\[\]\"]*\]"


class BadRowError(Exception):
    """`row` counts within the piece that was being parsed."""

    def __init__(self, row: int, fault: str) -> None:
        self.row, self.fault = row, fault


def scanned(text: Bytes, rows: int, width: int, delimiter: str) -> Values | None:
    """Lines of numbers that end with `PADDING`. None if they are not all plain and whole."""
    found = scan(text, Dialect(delimiter, fields=width), FLOAT64)
    if found is None or len(found.values) != rows:
        return None
    try:
        for position, start, stop in found.left:
            found.values.flat[position] = _number(text[start:stop].tobytes())
    except ValueError:
        return None
    return found.values


def as_lines(cells: Iterable[bytes | memoryview]) -> Bytes:
    return np.frombuffer(b"\n".join([*cells, PADDING[1:]]), np.uint8)


def one_by_one(
    cells: Sequence[bytes], width: int, split: Callable[[bytes], Sequence[bytes]]
) -> Values:
    """The slow way, which says what is wrong."""
    values = np.empty((len(cells), width))
    for row, cell in enumerate(cells):
        try:
            numbers = list(map(_number, split(cell)))
        except ValueError as error:
            raise BadRowError(row, str(error)) from None
        if len(numbers) != width:
            raise BadRowError(row, f"has {counted(len(numbers), 'value')}, not {width:,}")
        values[row] = numbers
    return values


def _number(text: bytes) -> float:
    try:
        if b"_" in text:
            raise ValueError
        return float(text)
    except ValueError:
        shown = decode(text.strip()[:40])
    if shown == "...":
        raise ValueError("has '...' for most of its values, as NumPy prints a long array")
    if shown.startswith("np."):
        raise ValueError(f"has {shown!r}, as NumPy prints a scalar. Save array.tolist() instead")
    raise ValueError(f"has {shown!r}, which is not a number")


def in_brackets(cell: bytes) -> list[bytes]:
    """The values of a list. They are apart by commas or, as NumPy prints them, by spaces.

    >>> in_brackets(b"[1,2]"), in_brackets(b" [ 1.  -2.5]")
    ([b'1', b'2'], [b'1.', b'-2.5'])
    """
    cell = cell.strip()
    if not (cell.startswith(b"[") and cell.endswith(b"]")):
        raise ValueError(f"is {decode(cell[:40])!r}, and not a list of numbers in brackets")
    return cell[1:-1].split(b"," if b"," in cell else None)


def list_length(cell: bytes) -> int:
    """How many values a cell holds, or 0 if it is no list of numbers."""
    return len(in_brackets(cell)) if re.fullmatch(LIST, cell.strip()) else 0


def parse_lists(data: Bytes, offsets: NDArray[Any], width: int, *, is_fast: bool) -> Values:
    """Lists in brackets, which lie between `offsets` in `data` as in a column of Arrow's."""
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    starts, ends = offsets[:-1], offsets[1:] - 1
    is_fast = is_fast and len(data) > 0 and bool((starts < ends).all())
    if is_fast and (data[starts] == ord("[")).all() and (data[ends] == ord("]")).all():
        text = np.concatenate([data, np.frombuffer(PADDING, np.uint8)])
        has_commas = ord(",") in data[: ends[0]]
        if not has_commas:  # NumPy wraps its lines.
            np.putmask(text[: len(data)], data == ord("\n"), ord(" "))
        text[starts], text[ends] = ord(" "), ord("\n")
        values = scanned(text, len(starts), width, "," if has_commas else SPACES)
        if values is not None:
            return values
    cells = [data[start : end + 1].tobytes() for start, end in zip(starts, ends, strict=True)]
    return one_by_one(cells, width, in_brackets)


def parse_bits(cells: Sequence[bytes], width: int) -> Bytes:
    """Strings such as 0110, each packed into whole bytes."""
    for row, cell in enumerate(cells):
        if len(cell) != width or cell.translate(None, b"01"):
            raise BadRowError(row, f"is {decode(cell[:40])!r}, and not {counted(width, 'bit')}")
    digits = np.frombuffer(b"".join(cells), np.uint8).reshape(-1, width)
    return np.packbits(digits & 1, axis=1).ravel()


def is_worth_scanning(file: Input) -> bool:
    return file.size_up_to(FAST_BYTES) == FAST_BYTES
