"""A table to be written: finished arrays, among the columns that are carried from the input."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.columns.arrow_arrays import from_numbers
from narrowcast.files.columns.schema_metadata import true_metadata
from narrowcast.files.columns.table import Carried, Records, import_arrow
from narrowcast.files.io.scratch import Scratch
from narrowcast.operand.chunking import rows_of


def check_columns(specs: Mapping[str, Spec], carried: Carried | None) -> None:
    lengths = {spec.matrix[0] for spec in specs.values()}
    if len(lengths | ({len(carried.rows)} if carried else set())) != 1:
        found = [f"{name!r} is {spec}" for name, spec in list(specs.items())[:4]]
        found += [f"the others have {len(carried.rows):,} rows"] if carried else []
        pick = f"Pick one with {option('name')}."
        raise Error(f"the columns of a table have one length, but {', '.join(found)}. {pick}")
    if not all(spec.matrix[1] for spec in specs.values()):
        raise Error("a table cannot hold rows of no values. Write .npy.")


class NewTable:
    def __init__(self, arrays: Mapping[str, StoredArray], carried: Carried | None) -> None:
        self.arrays, self._carried = arrays, carried
        self.names = list(dict.fromkeys([*(carried.names if carried else ()), *arrays]))
        self.rows = len(carried.rows) if carried else next(iter(arrays.values())).matrix[0]
        self._others = [name for name in self.names if name not in arrays]

    def values(self, name: str, rows: range) -> NDArray[Any]:
        """An array's rows, flat."""
        array = self.arrays[name]
        chunk = rows_of(array.shape or (1,), rows)
        # Many of these are held at once, and a buffer of `Scratch` is rounded up to huge pages.
        array.read_into(
            chunk, data := np.empty(array.dtype.nbytes(chunk.size), np.uint8), Scratch()
        )
        return data.view(array.dtype.storage)

    def records(self, most_bytes: int) -> Iterator[tuple[range, Records]]:
        """Runs of rows, in which the arrays have up to `most_bytes`, with the other columns."""
        if self._carried and self._others:
            runs = self._carried.table.records(self._others, self._carried.rows)
            return self._cut(runs, most_bytes)
        return ((rows, [{}] * len(rows)) for rows in self._runs(range(self.rows), most_bytes))

    def schema(self) -> Any:
        arrow = import_arrow()
        if not self._carried:
            return arrow.schema(self._field(name, None) for name in self.names)
        table, names = self._carried.table, self._carried.names
        old = table.schema([name for name in names if name not in table.parsed])
        before = {field.name: field for field in old}
        fields = [
            self._field(name, before.get(name)) if name in self.arrays else before[name]
            for name in self.names
        ]
        changed = [each for each in fields if not each.equals(before.get(each.name, each))]
        return arrow.schema(fields, true_metadata(old.metadata or {}, changed, self._carried))

    def batches(self, schema: Any, most_bytes: int) -> Iterator[Any]:
        """Arrow's record batches, in which the arrays have up to `most_bytes`."""
        arrow = import_arrow()
        runs: Iterator[tuple[range, Any]]
        if self._carried and self._others:
            others = arrow.schema(map(schema.field, self._others))
            runs = self._cut(self._carried.table.batches(others, self._carried.rows), most_bytes)
        else:
            runs = ((rows, {}) for rows in self._runs(range(self.rows), most_bytes))
        for rows, batch in runs:
            columns = [
                self._column(field, rows) if field.name in self.arrays else batch[field.name]
                for field in schema
            ]
            yield arrow.record_batch(columns, schema=schema)

    def _runs(self, rows: range, most_bytes: int) -> Iterator[range]:
        row_bytes = sum(array.dtype.nbytes(array.matrix[1]) for array in self.arrays.values())
        step = max(most_bytes // (row_bytes or 1), 1)
        return (rows[first : first + step] for first in range(0, len(rows), step))

    def _cut(self, runs: Iterator[Any], most_bytes: int) -> Iterator[tuple[range, Any]]:
        first = 0
        for run in runs:
            for rows in self._runs(range(first, first + len(run)), most_bytes):
                yield rows, run[rows.start - first : rows.stop - first]
            first += len(run)

    def _field(self, name: str, old: Any) -> Any:
        """A column stays the kind of list that it was, if it has a row to show its length."""
        arrow, array = import_arrow(), self.arrays[name]
        kind = arrow.from_numpy_dtype(array.dtype.storage)
        was = "" if old is None or not self.rows else str(old.type).partition("<")[0]
        if len(array.shape) > 1 and was in ("list", "large_list"):
            item = old.type.value_field.with_type(kind)
            kind = arrow.list_(item) if was == "list" else arrow.large_list(item)
        elif len(array.shape) > 1:
            kind = arrow.list_(kind, array.matrix[1])
        if old is None:
            return arrow.field(name, kind)
        own = {key: text for key, text in (old.metadata or {}).items() if b"ARROW:ext" not in key}
        return arrow.field(name, kind, old.nullable, own or None)

    def _column(self, field: Any, rows: range) -> Any:
        arrow, array = import_arrow(), self.arrays[field.name]
        values = from_numbers(self.values(field.name, rows))
        if len(array.shape) < 2:
            return values
        buffers = [None]
        if not hasattr(field.type, "list_size"):
            offset_type = np.int32 if arrow.types.is_list(field.type) else np.int64
            offsets = np.arange(len(rows) + 1, dtype=offset_type) * array.matrix[1]
            buffers.append(arrow.py_buffer(offsets))
        return arrow.Array.from_buffers(field.type, len(rows), buffers, children=[values])
