"""Delimited text that has a whole vector in one cell, as pandas and pgvector write it.

pyarrow cuts it into cells. Nothing says what type the others have, so they stay text, unless a
column is all whole numbers that would be written the same.
"""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, UINT8, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, StoredArray
from narrowcast.files.columns import cells
from narrowcast.files.columns.arrow_arrays import flat_values
from narrowcast.files.columns.columnar import arrow_faults, arrow_file
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.columns.table import Records, are_integers, import_arrow, only_vectors
from narrowcast.files.formats import TEXT_WITH_LISTS
from narrowcast.files.formats.text import lines
from narrowcast.files.formats.text.dialect import decode, end_of_line
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter
from narrowcast.files.messages import Loss, listed
from narrowcast.files.padded_bits import PaddedBits
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.stored_scales import in_bytes

_SAMPLE_BYTES, _SAMPLE_ROWS = 512 << 10, 20
# The name of what follows a delimiter at the end of each line.
_AFTER_LAST = "(no name)"
_COMMENTS = re.compile(rb"\A(#.*\n)+")
_CELL = re.compile(rb'(?:^|([,;|\t])) *("?)%b\2 *(?:([,;|\t])|\r|$)' % cells.LIST, re.MULTILINE)


@dataclass(frozen=True)
class CellLayout:
    start: int
    delimiter: str
    is_quoted: bool
    names: Sequence[str]
    widths: dict[str, int]
    """Of the columns that hold lists."""
    notes: Sequence[str] = ()
    has_bits: bool = False
    """Whether those columns hold strings such as 0110 instead."""


def find_layout(file: Input, options: ReadOptions, *, is_quoted: bool = True) -> CellLayout | None:
    """None if the first rows have no list in a cell. The line above them names the columns."""
    start = lines.start_of_text(file)
    text = file.peek(start, _SAMPLE_BYTES)
    if not (found := _CELL.search(_COMMENTS.sub(b"", text) if is_quoted else text)):
        return None
    if re.search(rb"\n", found[0].strip()) and not found[2]:  # Words such as "[" and "]" in GloVe.
        return None
    delimiter = options.delimiter or decode(found[1] or found[3] or (b"," if found[2] else b"\t"))
    if delimiter == "," and b"," in found[0].strip(b", ") and not found[2]:
        raise Error("its lists have commas, as its rows do. Save it with quotes round each list.")
    above: list[list[str]] = []
    skip = options.header or 0
    for number, offset, row in _rows(text, delimiter, is_quoted):
        lengths = [cells.list_length(cell.encode()) for cell in row]
        if number >= skip and any(lengths):
            names, notes = _names(above, lengths, options)
            widths = {name: each for name, each in zip(names, lengths, strict=True) if each}
            return CellLayout(start + offset, delimiter, is_quoted, names, widths, notes)
        above += [row] if any(map(str.strip, row)) else []
    return None


def _rows(text: bytes, delimiter: str, is_quoted: bool) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's cells, after the number and the offset of its first line."""
    raw, rows = text.splitlines(keepends=True), []
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    limit = csv.field_size_limit(_SAMPLE_BYTES)
    try:
        reader, number = csv.reader(map(decode, raw), delimiter=delimiter, quoting=quoting), 0
        for row in reader:
            rows.append((number, sum(map(len, raw[:number])), row))
            number = reader.line_num
            if len(rows) > _SAMPLE_ROWS:
                break
    finally:
        csv.field_size_limit(limit)
    return iter(rows)


def _names(
    above: list[list[str]], lengths: Sequence[int], options: ReadOptions
) -> tuple[list[str], list[str]]:
    """The names of the columns, and a note on any title above them."""
    full = [
        row for row in above if len(row) == len(lengths) and sum(map(bool, row)) > (len(row) > 2)
    ]
    if options.header is None and (len(full) > 1 or (above and above[-1] not in full)):
        word = next(filter(str.strip, above[-1]))
        raise Error(
            f"the line before its first list starts with {word[:40]!r}, and may be a row "
            "that lacks its vector. If all above that list is a title and a header, count those "
            f"lines in {option('header')}."
        )
    if options.header is not None and len(above) > options.header:
        raise Error(f"its first row has no list, under {option('header', options.header)}.")
    header = above.pop() if above and len(above[-1]) == len(lengths) else [""] * len(lengths)
    if len(header) > 1 and any(header) and not header[-1].strip() and not lengths[-1]:
        header[-1] = _AFTER_LAST
    is_lone = sum(map(bool, lengths)) == 1
    names = [
        name.strip() or (UNNAMED if length and is_lone else f"column_{at}")
        for at, (name, length) in enumerate(zip(header, lengths, strict=True))
    ]
    if len(set(names)) < len(names):
        raise Error(f"each column needs a name of its own, but they are {listed(names)}.")
    titles = listed((row[0][:60] for row in above), 2)
    return names, [Loss(f"Skipped the text before the header: {titles}.")] if above else []


def read_lists(
    file: Input,
    layout: CellLayout,
    options: ReadOptions,
    unescape: Callable[[str], str | None] = str,
) -> Source:
    for name in ("decimal", "salvage"):
        if getattr(options, name):
            raise Error(f"{option(name)} does nothing for lists in cells, so leave it out.")
    widths = {name: width for name, width in layout.widths.items() if options.picks(name)}
    widths = {name: widths[name] for name in options.names if name in widths} or widths
    others = [name for name in layout.names if name not in widths]

    whole, unused = set(others), {_AFTER_LAST} & set(others)

    def records(data: bytes) -> Records:
        try:
            rows = import_arrow().ipc.open_stream(data).read_all().to_pylist()
            kinds = {name: int if name in whole else unescape for name in others}
            return [{name: kinds[name](row[name].decode()) for name in others} for row in rows]
        except UnicodeDecodeError as error:
            raise Error(f"{error.object[:40]!r} is not UTF-8 text. Save it as that.") from None

    table = RecordTable(file.path, options.spool_folder, records, layout.names, list(widths))
    spools = {name: Spool(file.path, options.spool_folder) for name in widths}
    is_fast = cells.is_worth_scanning(file)

    def parse(numbered: tuple[int, Any]) -> tuple[Any, list[Any]]:
        first, batch = numbered
        return batch, [_values(batch, name, layout, first, is_fast) for name in widths]

    pieces = ordered_map(parse, _batches(file, layout, list(widths), options))
    with arrow_faults(file, b""), contextlib.closing(pieces):
        for batch, values in pieces:
            for spool, each in zip(spools.values(), values, strict=True):
                spool.append(each.view(np.uint8))
            whole -= {name for name in whole if not are_integers(_texts(batch[name]))}
            unused -= {name for name in unused if any(_texts(batch[name]))}
            table.append(_as_stream(batch.select(others)), len(batch))
            if table.rows >= (options.rows_needed or float("inf")):
                break
    spooled = _spooled_bits if layout.has_bits else lines.spooled_array
    arrays = {
        name: spooled(spools[name], table.rows, width, options.dtype)
        for name, width in widths.items()
    }
    table.names = [name for name in layout.names if name not in unused]
    unread = {name: "holds text" for name in others if name not in unused}
    default = UNNAMED if layout.has_bits else only_vectors(arrays)
    source = Source.of(file, arrays, layout.notes, default=default, unread=unread, table=table)
    return source if source.format.has_columns else replace(source, format=TEXT_WITH_LISTS)


def _batches(
    file: Input, layout: CellLayout, lists: Sequence[str], options: ReadOptions
) -> Iterator[tuple[int, Any]]:
    """Each batch of cells, after the number of its first row."""
    arrow, arrow_csv = import_arrow(), import_arrow("pyarrow.csv")
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)
    (stream := arrow_file(file)).seek(layout.start)
    # A row must fit in a block.
    size = max(lines.PIECE_BYTES, 4 * (end_of_line(file, layout.start) - layout.start))
    types = {name: arrow.string() if name in lists else arrow.binary() for name in layout.names}
    first, has_ended = 0, False
    for batch in arrow_csv.open_csv(
        stream,
        arrow_csv.ReadOptions(use_threads=False, block_size=size, column_names=layout.names),
        arrow_csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.is_quoted else False,
            newlines_in_values=layout.is_quoted,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=types),
    ):
        meter.advance(batch.nbytes)
        if len(filled := _without_empty_end(batch)) and has_ended:
            raise Error(f"row {first:,} (from 0) is empty cells, with vectors after it.")
        yield first, filled
        first, has_ended = first + len(filled), has_ended or len(filled) < len(batch)


def _texts(column: Any) -> Iterator[str]:
    return map(decode, column.to_pylist())


def _without_empty_end(batch: Any) -> Any:
    """Spreadsheets add rows of empty cells. In one column, such a row may be a null vector."""
    rows = len(batch)
    while (
        rows and batch.num_columns > 1 and not any(each[rows - 1].as_py() for each in batch.columns)
    ):
        rows -= 1
    return batch[:rows]


def _values(batch: Any, name: str, layout: CellLayout, first_row: int, is_fast: bool) -> Any:
    width = layout.widths[name]
    try:
        if layout.has_bits:
            return cells.parse_bits(batch[name].cast("binary").to_pylist(), width)
        return flat_values(batch[name], width, is_fast=is_fast)
    except cells.BadRowError as bad:
        raise Error(f"row {first_row + bad.row:,} (from 0) of {name!r} {bad.fault}.") from None


def _spooled_bits(spool: Spool, rows: int, width: int, dtype: DType | None) -> StoredArray:
    """A file of scales asks for packed codes as uint8."""
    stored = DenseArray((rows, BINARY.nbytes(width)), UINT8, spool, 0)
    bits = PaddedBits((rows, width), BINARY, stored)
    if dtype is UINT8:
        return bits.seen_as(in_bytes(bits).shape, UINT8)
    return lines.in_type(bits, dtype, spool.path)


def _as_stream(batch: Any) -> bytes:
    arrow = import_arrow()
    with arrow.ipc.new_stream(sink := arrow.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())
