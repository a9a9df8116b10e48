"""What Parquet and Arrow files share. Each column of numbers, or of lists of them, is an array."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from narrowcast.dtypes import FLOAT64
from narrowcast.errors import Error
from narrowcast.files.arrays import NoRowsError, StoredArray, checked_shape
from narrowcast.files.columns.arrow_arrays import flat_values, is_list, is_text, number_type
from narrowcast.files.columns.cells import BadRowError, is_worth_scanning, list_length
from narrowcast.files.columns.table import OpenedTable, import_arrow, only_vectors
from narrowcast.files.formats import diagnosis
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand

# Batches this small are decoded in cache.
_BATCH_BYTES = 1 << 20
# So many of a column's first rows are searched for one that is not null.
_SAMPLE_ROWS = 16


class BatchReader(Protocol):
    """A file as pyarrow has opened it, for one thread."""

    schema: Any
    is_mapped: bool
    """Whether a batch is used where it lies, so that a large one costs no more than a small one."""

    def batches(self, names: Sequence[str], first_group: int, rows: int | None) -> Iterator[Any]:
        """Those columns from a group on, in batches of up to `rows`, or else of a few megabytes."""


@dataclass(eq=False)
class ColumnarTable(OpenedTable):
    """Its rows lie in groups, each of which can only be read from its start."""

    file: Input
    signature: bytes
    open: Callable[[], BatchReader]
    whole_schema: Any
    counts: Sequence[int]
    """Of each group's rows."""

    def __post_init__(self) -> None:
        self.names = self.whole_schema.names
        *self.starts, self.rows = itertools.accumulate(self.counts, initial=0)

    def faults(self) -> AbstractContextManager[None]:
        return arrow_faults(self.file, self.signature)

    def schema(self, names: Sequence[str]) -> Any:
        return import_arrow().schema(
            map(self.whole_schema.field, names), self.whole_schema.metadata
        )

    def batches(self, schema: Any, rows: range) -> Iterator[Any]:
        if not (left := len(rows)):
            return
        with self.faults():
            for batch in self.batches_from(self.open(), schema.names, rows.start, None):
                yield batch.slice(0, left)
                if (left := left - len(batch)) <= 0:
                    return

    def group_of(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def batches_from(
        self, reader: BatchReader, names: Sequence[str], row: int, most_rows: int | None
    ) -> Iterator[Any]:
        """To ask for more rows than there are means damage."""
        skip = row - self.starts[group := self.group_of(row)]
        for batch in reader.batches(names, group, most_rows):
            if skip < len(batch):
                yield batch.slice(skip) if skip else batch
            skip = max(skip - len(batch), 0)
        raise Error(f"{self.file.path}: pyarrow cannot read it (it has fewer rows than it claims).")


def arrow_file(file: Input) -> Any:
    """The file as pyarrow reads it by itself, without the GIL if it has a path."""
    arrow, source = import_arrow(), file.for_library()
    return (arrow.OSFile if isinstance(source, str) else arrow.PythonFile)(source, "r")


def arrow_faults(file: Input, signature: bytes) -> AbstractContextManager[None]:
    faults = import_arrow().ArrowException, OSError, UnicodeError
    return diagnosis.library_faults(file, "pyarrow", faults, signature)


@dataclass(frozen=True, eq=False)
class Column(StoredArray):
    """Each thread keeps its own reader, and its place in a group."""

    table: ColumnarTable
    name: str

    @property
    def seek_points(self) -> list[int]:
        return [start * self.matrix[1] for start in self.table.starts] or [0]

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        with self.table.faults():
            self._cursor(chunk, scratch).read_into(out)

    def read(self, chunk: Chunk, scratch: Scratch) -> Operand:
        """A chunk that lies within one batch is not copied."""
        if not chunk.size:
            return super().read(chunk, scratch)
        with self.table.faults():
            data = self._cursor(chunk, scratch).read(self.dtype.nbytes(chunk.size), scratch)
        return over(data, self.dtype, chunk.shape)

    def _cursor(self, chunk: Chunk, scratch: Scratch) -> "_ColumnCursor":
        # A footer describes every column, so they share one reading of it.
        reader = scratch.keep(self.table, self.table.open)
        cursor = scratch.keep(self, lambda: _ColumnCursor(self, reader))
        cursor.seek(self.dtype.nbytes(chunk.position))
        return cursor

    def values_from(self, reader: BatchReader, row: int) -> Iterator[Bytes]:
        width, is_fast = self.matrix[1], is_worth_scanning(self.table.file)
        is_decoded = not reader.is_mapped or is_text(reader.schema.field(self.name).type)
        most = max(_BATCH_BYTES // self.dtype.nbytes(width), 1) if is_decoded else None
        for batch in self.table.batches_from(reader, [self.name], row, most):
            try:
                values = flat_values(batch[0], width, is_fast=is_fast)
            except BadRowError as bad:
                raise Error(
                    f"{self.table.file.path}: row {row + bad.row:,} (from 0) of {self.name!r} "
                    f"{bad.fault}. Filter or fill such rows first."
                ) from None
            yield values.view(np.uint8)
            row += len(batch)


class _ColumnCursor:
    """A place among a column's bytes."""

    def __init__(self, column: Column, reader: BatchReader) -> None:
        self._column, self._reader = column, reader
        self._row_bytes = column.dtype.nbytes(column.matrix[1])
        self._position, self._rest = -1, np.empty(0, np.uint8)

    def _take(self, most: int) -> Bytes:
        if not len(self._rest):
            self._rest = next(self._batches)
        piece, self._rest = self._rest[:most], self._rest[most:]
        self._position += len(piece)
        return piece

    def seek(self, position: int) -> None:
        row, table = position // self._row_bytes, self._column.table
        if not table.starts[table.group_of(row)] * self._row_bytes <= self._position <= position:
            self._position, self._rest = row * self._row_bytes, np.empty(0, np.uint8)
            self._batches = self._column.values_from(self._reader, row)
        while self._position < position:
            self._take(position - self._position)

    def read_into(self, out: Bytes) -> None:
        while len(out):
            piece = self._take(len(out))
            out[: len(piece)], out = piece, out[len(piece) :]

    def read(self, count: int, scratch: Scratch) -> Bytes:
        if len(first := self._take(count)) == count:
            return first
        (out := scratch.take(count))[: len(first)] = first
        self.read_into(out[len(first) :])
        return out


def source_of(table: ColumnarTable, reader: BatchReader, options: ReadOptions) -> Source:
    fields = list(table.whole_schema)
    if len(set(table.names)) < len(fields):
        raise Error(f"each column needs a name of its own, but they are {listed(table.names)}.")
    with table.faults():
        found = {field.name: _number_column(table, reader, field) for field in fields}
        # Text such as "[1, 2]" is no vector beside longer lists of floats, unless it is asked for.
        floats = (each.matrix[1] for each in found.values() if each and each.dtype.is_float)
        longest = max(floats, default=0)
        for name in (field.name for field in fields if is_text(field.type)):
            width = list_length((_first_value(reader, name) or "").encode())
            if width and (width >= longest or name in (*options.names, *options.include)):
                found[name] = Column((table.rows, width), FLOAT64, table, name)
    arrays = {name: column for name, column in found.items() if column}
    if not table.rows and not arrays:
        raise NoRowsError("it has no rows, and no column of numbers.")
    unread = {
        field.name: f"holds {str(field.type)[:60]!r}, and not numbers or lists of numbers"
        for field in fields
        if field.name not in arrays
    }
    return Source.of(table.file, arrays, default=only_vectors(arrays), unread=unread, table=table)


def _number_column(table: ColumnarTable, reader: BatchReader, field: Any) -> Column | None:
    """None if it is not numbers. An extension type, such as a tensor, counts as its lists."""
    kind, order = field.type, list(getattr(field.type, "permutation", None) or ())
    if is_list(getattr(kind, "storage_type", None)) and order == sorted(order):
        kind = kind.storage_type
    dtype = number_type(kind.value_type if is_list(kind) else kind)
    if dtype is None:
        return None
    row: list[int] = []
    if hasattr(kind, "list_size"):
        row = getattr(field.type, "shape", None) or [kind.list_size]
    elif is_list(kind):  # A null or empty row is refused, by its number, when the column is read.
        row = [len(_first_value(reader, field.name) or [None]) if table.rows else 0]
    return Column(checked_shape((table.rows, *row)), dtype, table, field.name)


def _first_value(reader: BatchReader, name: str) -> Any:
    batch = next(reader.batches([name], 0, _SAMPLE_ROWS), None)
    column = () if batch is None else getattr(batch[0], "storage", batch[0])
    return next(filter(None, (each.as_py() for each in column)), None)
