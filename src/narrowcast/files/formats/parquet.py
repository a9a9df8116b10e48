"""Parquet, through pyarrow. Each column of numbers, or of lists of numbers, is an array."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import DTYPES, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import NoRowsError, Spec, StoredArray, checked_shape
from narrowcast.files.formats import Backend, Metadata, diagnosis
from narrowcast.files.formats.parquet_pages import check_page_sizes
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import about, import_extra, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import rows_of

# Batches this small are decoded in cache. Row groups this large keep the footer short.
_BATCH_BYTES = 1 << 20
_ROW_GROUP_BYTES = 32 << 20
_SIGNATURE = b"PAR1"
_ARROW_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


class _OpenTable:
    """The file as pyarrow has opened it, for one thread."""

    def __init__(self, file: Input) -> None:
        arrow, source = import_extra("pyarrow", "parquet"), file.for_library()
        self.file = file
        self._handle = (arrow.OSFile if isinstance(source, str) else arrow.PythonFile)(source, "r")
        # Without a buffer, or with `pre_buffer`, a whole row group is read into memory first.
        self._parquet = import_extra("pyarrow.parquet", "parquet").ParquetFile(
            self._handle, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        self.footer = self._parquet.metadata
        # The footer numbers the leaves of the schema, so each field of a struct counts as one.
        self._leaves = {path[0]: at for at, path in enumerate(self._parquet.reader.column_paths)}

    def fields(self) -> list[Any]:
        return list(self._parquet.schema_arrow)

    def batches(self, name: str, first_group: int, rows: int) -> Iterator[Any]:
        """A column from a row group to the end of the file, as Arrow arrays of up to `rows`."""
        for group in range(first_group, self.footer.num_row_groups):
            with about(self.file.path):
                column = self.footer.row_group(group).column(self._leaves.get(name, 0))
                check_page_sizes(self._handle, column)
            for batch in self._parquet.iter_batches(rows, [group], [name], use_threads=False):
                array = batch.column(name)
                yield getattr(array, "storage", array)


@dataclass(frozen=True, eq=False)
class Column(StoredArray):
    """A row group can only be read from its start, so each thread keeps its own reader."""

    file: Input
    name: str
    group_starts: tuple[int, ...]
    """The row-major position at which each row group starts."""

    @property
    def seek_points(self) -> tuple[int, ...]:
        return self.group_starts or (0,)

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        with _library_faults(self.file):
            # The footer describes every column, so they share one reading of it.
            table = scratch.keep(self.file, lambda: _OpenTable(self.file))
            scratch.keep(self, lambda: _ColumnReader(self, table)).read_into(chunk.position, out)

    def batches(self, table: _OpenTable, first_group: int) -> Iterator[Bytes]:
        """The values from a row group on. To ask for more than there are means damage."""
        columns = self.matrix[1]
        row = self.group_starts[first_group] // columns
        rows = max(_BATCH_BYTES // self.dtype.nbytes(columns), 1)
        for batch in table.batches(self.name, first_group, rows):
            yield self._values(batch, row, columns)
            row += len(batch)
        raise Error(f"{self.file.path}: pyarrow cannot read it (it has fewer rows than it claims).")

    def _values(self, array: Any, first_row: int, columns: int) -> Bytes:
        def refuse(row: int, fault: str) -> Error:
            place = f"row {first_row + row:,} (from 0) of {self.name!r}"
            return Error(f"{self.file.path}: {place} {fault}. Filter or fill such rows first.")

        if array.null_count:
            raise refuse(array.is_null().index(True).as_py(), "is null")
        if len(self.shape) > 1:
            if hasattr(array, "offsets"):
                lengths = np.diff(_numbers(array.offsets))
                for row in np.flatnonzero(lengths != columns)[:1]:
                    raise refuse(row, f"has {lengths[row]:,} values, not {columns:,}")
            array = array.values[: len(array) * columns]
            if array.null_count:
                raise refuse(array.is_null().index(True).as_py() // columns, "holds a null")
        return _numbers(array).view(np.uint8)


class _ColumnReader:
    def __init__(self, column: Column, table: _OpenTable) -> None:
        self._column, self._table = column, table
        self._go_to(0)

    def _go_to(self, group: int) -> None:
        self._position = self._column.group_starts[group]
        self._batches = self._column.batches(self._table, group)
        self._rest: Bytes = np.empty(0, np.uint8)

    def read_into(self, start: int, out: Bytes) -> None:
        starts, itemsize = self._column.group_starts, self._column.dtype.itemsize
        group = bisect.bisect_right(starts, start) - 1
        if not starts[group] <= self._position <= start:
            self._go_to(group)
        skip = (start - self._position) * itemsize
        self._position = start + len(out) // itemsize
        while len(out):
            if skip >= len(self._rest):
                skip -= len(self._rest)
                self._rest = next(self._batches)
                continue
            piece = self._rest[skip : skip + len(out)]
            out[: len(piece)] = piece
            out, self._rest, skip = out[len(piece) :], self._rest[skip + len(piece) :], 0


def read(file: Input, options: ReadOptions) -> Source:
    if file.is_lazy and file.peek(0, 4) != _SIGNATURE:  # Only the footer says how long it is.
        file.check_not_far_past(0)
    with _library_faults(file):
        table = _OpenTable(file)
        fields, footer = table.fields(), table.footer
        counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        if sum(counts) != footer.num_rows or any(count < 0 for count in counts):
            raise Error("its row groups do not add up to its count of rows, so it is damaged.")
        *starts, rows = itertools.accumulate(counts, initial=0)
        found = {field.name: _column(table, field, starts, rows) for field in fields}
    if len(found) < len(fields):
        names = listed(field.name for field in fields)
        raise Error(f"each column needs a name of its own, but they are {names}.")
    arrays = {name: column for name, column in found.items() if column}
    if not rows and not arrays:
        raise NoRowsError("it has no rows, and no column of numbers.")
    vectors = [name for name, array in arrays.items() if len(array.shape) > 1]
    unread = {
        field.name: f"holds {str(field.type)[:60]!r}, and not numbers or lists of numbers"
        for field in fields
        if field.name not in arrays
    }
    others = [name for name in arrays if name not in (options.names or arrays)]
    notes = [f"Left behind the columns {listed(others)}."] if others else []
    default = vectors[0] if len(vectors) == 1 else None
    return Source.of(file, arrays, notes, default=default, unread=unread)


def _column(table: _OpenTable, field: Any, starts: list[int], rows: int) -> Column | None:
    """None if it is not numbers. An extension type, such as a tensor, counts as its lists."""
    kind, order = field.type, list(getattr(field.type, "permutation", None) or ())
    if _is_list(getattr(kind, "storage_type", None)) and order == sorted(order):
        kind = kind.storage_type
    dtype = _number_type(kind.value_type if _is_list(kind) else kind)
    if dtype is None:
        return None
    row: list[int] = []
    if _is_list(kind):
        row = getattr(field.type, "shape", None) or [_row_length(table, field.name, kind)]
    group_starts = tuple(start * math.prod(row) for start in starts)
    return Column(checked_shape((rows, *row)), dtype, table.file, field.name, group_starts)


def _row_length(table: _OpenTable, name: str, kind: Any) -> int:
    if hasattr(kind, "list_size"):
        return int(kind.list_size)
    first = next(table.batches(name, 0, 1), None)
    # A null or empty first row is refused, by its number, when the column is read.
    return 0 if first is None else len(first[0].as_py() or [None])


def _is_list(kind: Any) -> bool:
    return str(kind).startswith(("list<", "large_list<", "fixed_size_list<"))


def _number_type(kind: Any) -> DType | None:
    return DTYPES.get(_ARROW_NAMES.get(str(kind), str(kind)))


def _numbers(array: Any) -> np.ndarray[Any, Any]:
    """An Arrow array with no nulls, in NumPy. `to_numpy` would import pandas, which is slow."""
    dtype = _number_type(array.type)
    assert dtype is not None
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    if dtype.kind == "bool":
        data = np.unpackbits(data, bitorder="little")
    return data[dtype.nbytes(array.offset) :][: dtype.nbytes(len(array))].view(dtype.storage)


def _library_faults(file: Input) -> AbstractContextManager[None]:
    faults = import_extra("pyarrow", "parquet").ArrowException, OSError, UnicodeError
    return diagnosis.library_faults(file, "pyarrow", faults, _SIGNATURE)


def check(specs: Mapping[str, Spec]) -> None:
    import_extra("pyarrow.parquet", "parquet")
    if len({spec.matrix[0] for spec in specs.values()}) != 1:
        found = ", ".join(f"{name!r} is {spec}" for name, spec in list(specs.items())[:4])
        pick = f"Pick one with {option('name')}."
        raise Error(f"the columns of a table have one length, but {found}. {pick}")
    if not all(spec.matrix[1] for spec in specs.values()):
        raise Error("a Parquet file cannot hold rows of no values. Write .npy.")


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
    arrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")
    rows = next(iter(arrays.values())).matrix[0]
    row_bytes = sum(array.dtype.nbytes(array.matrix[1]) for array in arrays.values())
    step, scratch = max(_ROW_GROUP_BYTES // row_bytes, 1), Scratch()

    def column(array: StoredArray, first: int, stop: int) -> Any:
        chunk = rows_of(array.shape or (1,), range(first, stop))
        values = arrow.array(array.read_bytes(chunk, scratch).view(array.dtype.storage))
        is_list = len(array.shape) > 1
        return arrow.FixedSizeListArray.from_arrays(values, array.matrix[1]) if is_list else values

    def table(first: int, stop: int) -> Any:
        scratch.recycle()
        return arrow.table({name: column(array, first, stop) for name, array in arrays.items()})

    # Parquet gives any integer four bytes, but an index into a dictionary only the bits it needs.
    narrow = [
        f"{name}.list.element" if len(array.shape) > 1 else name
        for name, array in arrays.items()
        if array.dtype.is_integer and array.dtype.bits < 32
    ]
    with (
        draft.path.open("wb") as file,
        parquet.ParquetWriter(file, table(0, 0).schema, use_dictionary=narrow) as writer,
    ):
        for first in range(0, rows, step):
            writer.write_table(table(first, min(first + step, rows)))


BACKEND = Backend(read, export=export, check=check)
