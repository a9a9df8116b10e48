"""The text that PostgreSQL's COPY reads and writes, with vectors as pgvector spells them.

Fields are apart by tabs, a backslash escapes, and no line names the columns.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import BINARY
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, NoRowsError
from narrowcast.files.columns.cells import LIST, list_length
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.printing import as_json, number_cells, write_lines
from narrowcast.files.columns.table import Records
from narrowcast.files.formats import Backend
from narrowcast.files.formats.text.dialect import SAMPLE_BYTES, decode
from narrowcast.files.formats.text.lines import filled_lines, sample, start_of_text
from narrowcast.files.formats.text.lists import CellLayout, find_layout, read_lists
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

# Shorter bits may be an id such as 10, and a shorter list may be a few numbers in JSON.
_SURELY_A_VECTOR = 32
_ARRAY_OR_SPARSEVEC = re.compile(rb"\{-?\d")
_NULL = r"\N"
_LETTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_ESCAPES = str.maketrans({character: f"\\{letter}" for letter, character in _LETTERS.items()})


def read(file: Input, options: ReadOptions) -> Source:
    if not file.peek(0, 1):
        raise NoRowsError("it has no rows.")
    return read_lists(file, _layout(file), options, _unescaped)


def _layout(file: Input) -> CellLayout:
    """Going by the first row, the vectors are the lists, or else the longest string of bits."""
    start = start_of_text(file)
    text = sample(file, start, SAMPLE_BYTES)
    first = b"".join(filled_lines(text)[:1])
    fields = first.split(b"\t")
    widths = [0 if field.strip(b"01") else len(field) for field in fields]
    longest = max(map(list_length, fields))
    if longest and not longest < _SURELY_A_VECTOR <= max(widths):
        layout = find_layout(file, ReadOptions(header=0, delimiter="\t"), is_quoted=False)
        if layout:
            return layout
    may_lack_its_list = _NULL.encode() in fields and re.search(LIST, text)
    has_other_vector = may_lack_its_list or any(map(_ARRAY_OR_SPARSEVEC.match, fields))
    if max(widths) < (_SURELY_A_VECTOR if has_other_vector else 2):
        raise Error(
            "its first line must have a vector such as [1,2] or 0110, but is "
            f"{decode(first[:40])!r}. Use COPY's own text, with no header and no null vectors, "
            "and cast an array or a sparsevec to vector."
        )
    place = len(widths) - 1 - widths[::-1].index(max(widths))
    names = [UNNAMED if at == place else f"column_{at}" for at in range(len(fields))]
    return CellLayout(start, "\t", False, names, {UNNAMED: widths[place]}, has_bits=True)


def _unescaped(text: str) -> str | None:
    if text == _NULL:
        return None
    return re.sub(r"\\(.)", lambda found: _LETTERS.get(found[1], found[1]), text)


def export_table(draft: Draft, table: NewTable) -> None:
    def lines_of(rows: range, records: Records) -> Iterator[bytes]:
        columns = [
            _number_fields(table, name, rows)
            if name in table.arrays
            else [_field(record.get(name)) for record in records]
            for name in table.names
        ]
        return map(b"\t".join, zip(*columns, strict=True))

    write_lines(draft, table, lines_of)


def _number_fields(table: NewTable, name: str, rows: range) -> list[bytes]:
    if (array := table.arrays[name]).dtype is BINARY:
        return _bit_fields(table, name, rows)
    values = table.values(name, rows)
    if len(array.shape) > 1 and not (is_finite := np.isfinite(values)).all():
        row = rows[int(is_finite.argmin()) // array.matrix[1]]
        raise Error(
            f"pgvector takes no NaN or infinity, but row {row:,} (from 0) of {name!r} has one. "
            f"{option('nan')} replaces NaN."
        )
    return number_cells(table, name, rows)


def _bit_fields(table: NewTable, name: str, rows: range) -> list[bytes]:
    """For a column of the type bit(N). Whatever N is, every eighth row starts on a byte."""
    cover, width = range(rows.start // 8 * 8, rows.stop), table.arrays[name].matrix[1]
    bits = np.unpackbits(table.values(name, cover).view(np.uint8), count=len(cover) * width)
    digits = bits.reshape(len(cover), width)[rows.start - cover.start :] + ord("0")
    return [row.tobytes() for row in digits]


def _field(value: Any) -> bytes:
    """Lists and structs are JSON, for a column of the type jsonb."""
    if value is None:
        return _NULL.encode()
    if isinstance(value, bytes):
        return rb"\\x" + value.hex().encode()
    text = as_json(value).decode() if isinstance(value, list | dict) else str(value)
    return text.translate(_ESCAPES).encode(errors="replace")


BACKEND = Backend(read, export_table=export_table, can_name=lambda spec: True)
