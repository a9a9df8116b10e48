"""Arrow's own files (Feather) and streams, through pyarrow.

A record batch may be a whole table. So pyarrow is handed mapped bytes, of which only those that are
used take memory, and a large batch is mapped anew for each part of it. A compressed batch is read
through `arrow_unpacking`.
"""

import contextlib
import functools
import io
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.columns.columnar import ColumnarTable, arrow_faults, arrow_file, source_of
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.table import import_arrow
from narrowcast.files.formats import Backend, arrow_headers, diagnosis
from narrowcast.files.formats.arrow_headers import (
    FILE_MARK,
    STREAM_MARK,
    BatchHeader,
    BatchPlace,
    StreamEndError,
)
from narrowcast.files.formats.arrow_unpacking import ColumnStream, streamed_columns
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

_BATCH_BYTES = 8 << 20
_MAPPED_BYTES, _UNPACKED_BYTES = 16 << 20, 4 << 20
_LEAST_MAPPED_BYTES = 64 << 10


class _MappingFile(io.RawIOBase):
    """A file object for pyarrow, which takes what `read_buffer` returns without a copy."""

    def __init__(self, file: Input) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read_buffer(self, count: int) -> Any:
        start = self._position
        count = max(self._file.size_up_to(start + count) - start, 0)
        self._position += count
        read = self._file.peek if count < _LEAST_MAPPED_BYTES else self._file.map_part
        return import_arrow().py_buffer(read(start, count))

    def read(self, count: int = -1) -> bytes:
        return bytes(self.read_buffer(count))


class _Batches:
    """The record batches of a file or a stream, by number. `fields` are those to read, or all."""

    def __init__(
        self, file: Input, fields: list[int] | None, places: Sequence[BatchPlace] = ()
    ) -> None:
        arrow, self.is_stream = import_arrow(), arrow_headers.is_stream(file)
        self._file, self._places, self._has_begun = _MappingFile(file), places, False
        options = arrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        open_reader = arrow.ipc.open_stream if self.is_stream else arrow.ipc.open_file
        self.reader = open_reader(arrow.PythonFile(self._file, "r"), options=options)

    def __getitem__(self, number: int) -> Any:
        if not self.is_stream:
            return self.reader.get_batch(number)
        if number and not self._has_begun:  # The first dictionaries come before the first batch.
            self.reader.read_next_batch()
        self._has_begun = True
        self._file.seek(self._places[number].start)
        return self.reader.read_next_batch()


class _ArrowReader:
    def __init__(
        self, file: Input, schema: Any, places: Sequence[BatchPlace], is_compressed: bool
    ) -> None:
        self._file, self.schema, self._places = file, schema, places
        is_native = arrow_headers.is_little_endian(file)
        self.is_mapped = isinstance(file, LocalInput) and is_native and not is_compressed
        self._streamed = streamed_columns(schema) if is_native and is_compressed else {}

    def batches(self, names: Sequence[str], first_group: int, rows: int | None) -> Iterator[Any]:
        # To pick fields pyarrow copies them, which is worth it only where they are not mapped.
        whole = [name for name in names if name not in self._streamed]
        fields = None if self.is_mapped else list(map(self.schema.get_field_index, whole))
        batches = _Batches(self._file, fields, self._places)
        # A stream may change a dictionary at any batch, so none may be skipped or read twice.
        kinds = (str(self.schema.field(name).type) for name in names)
        is_in_order = batches.is_stream and any("dictionary<" in kind for kind in kinds)
        for number in range(0 if is_in_order else first_group, len(self._places)):
            if number < first_group:
                batches[number].validate()
                continue
            if len(whole) < len(names):
                pieces = self._unpacked(batches[number] if whole else None, number, names, rows)
            else:
                pieces = self._sliced(batches, number, names, rows, can_repeat=not is_in_order)
            for piece in pieces:
                piece.validate(full=True)
                yield piece

    def _sliced(
        self,
        batches: _Batches,
        number: int,
        names: Sequence[str],
        rows: int | None,
        *,
        can_repeat: bool,
    ) -> Iterator[Any]:
        (batch := batches[number].select(names)).validate()
        fitting = len(batch) * _MAPPED_BYTES // max(batch.get_total_buffer_size(), 1) + 1
        for start in range(0, len(batch), fitting):
            if start and self.is_mapped and can_repeat:
                batch = batches[number].select(names)
            part, step = batch.slice(start, fitting), rows or fitting
            yield from (part.slice(at, step) for at in range(0, len(part), step))

    def _unpacked(
        self, whole: Any, number: int, names: Sequence[str], rows: int | None
    ) -> Iterator[Any]:
        """`whole` is a batch of the columns that cannot be read in pieces, if there are any."""
        arrow, handle = import_arrow(), arrow_file(self._file)
        schema = arrow.schema(map(self.schema.field, names))
        with _header_faults():
            header = BatchHeader.at(self._file, self._places[number].header)
            streams = {
                field.name: ColumnStream(handle, header, field.type, self._streamed[field.name])
                for field in schema
                if field.name in self._streamed
            }
        if whole is not None:
            whole.validate()
        nbytes = sum(stream.nbytes for stream in streams.values())
        step = rows or header.rows * _UNPACKED_BYTES // max(nbytes, 1) + 1
        for at in range(0, header.rows, step):
            columns = [
                streams[name].take(step) if name in streams else whole[name].slice(at, step)
                for name in names
            ]
            yield arrow.record_batch(columns, schema=schema)


def read(file: Input, options: ReadOptions) -> Source:
    if not file.peek(0, len(FILE_MARK)).startswith((FILE_MARK, STREAM_MARK)):
        hint = diagnosis.signature_hint(file)
        raise Error(f"it starts as neither an Arrow file nor an Arrow stream does. {hint}")
    with arrow_faults(file, FILE_MARK), _header_faults():
        schema = _Batches(file, None).reader.schema
        places, counts, is_compressed = _find_batches(file, options.rows_needed or float("inf"))
        opener = functools.partial(_ArrowReader, file, schema, places, is_compressed)
        reader = opener()
    return source_of(ColumnarTable(file, FILE_MARK, opener, schema, counts), reader, options)


def _find_batches(file: Input, rows_needed: float) -> tuple[list[BatchPlace], list[int], bool]:
    """Where they lie, how many rows each has, and whether they are compressed."""
    places, counts, rows, is_compressed = [], [], 0, False
    try:
        for place in arrow_headers.batch_places(file):
            header = BatchHeader.at(file, place.header)
            places.append(place)
            counts.append(header.rows)
            is_compressed |= header.codec is not None
            if (rows := rows + header.rows) >= rows_needed:
                break
    except StreamEndError as fault:
        if not arrow_headers.is_stream(file):
            raise
        advice = f" To keep those, give {option('rows', f':{rows}')}." if rows else ""
        raise Error(f"after {counted(rows, 'row')} the stream {fault}.{advice}") from None
    return places, counts, is_compressed


@contextlib.contextmanager
def _header_faults() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, StreamEndError):
        raise OSError("a batch's header is damaged") from None


def export_table(draft: Draft, table: NewTable) -> None:
    """Threads write the batches, each in one piece, which lets it go straight to the disk."""
    own = threading.local()

    def write(run: _PendingWrite) -> None:
        (scratch := vars(own).setdefault("scratch", Scratch())).recycle()
        data = scratch.take(sum(map(len, run.parts)), run.offset)
        draft.write(run.offset, np.concatenate(run.parts, out=data))

    for _ in ordered_map(write, _runs(table, is_stream=draft.suffix == ".arrows")):
        pass


class _PendingWrite(NamedTuple):
    offset: int
    parts: list[Bytes]


class _CollectingFile(io.RawIOBase):
    """A file object that keeps the buffers that pyarrow writes, without a copy."""

    def __init__(self) -> None:
        self._run = _PendingWrite(0, [])

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._run.parts.append(np.frombuffer(data, np.uint8))
        return len(data)

    def take_run(self) -> _PendingWrite:
        run = self._run
        self._run = _PendingWrite(run.offset + sum(map(len, run.parts)), [])
        return run


def _runs(table: NewTable, *, is_stream: bool) -> Iterator[_PendingWrite]:
    arrow, schema, file = import_arrow(), table.schema(), _CollectingFile()
    new = arrow.ipc.new_stream if is_stream else arrow.ipc.new_file
    options = arrow.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with new(arrow.PythonFile(file, "w"), schema, options=options) as writer:
        for batch in map(_GrowingDictionaries(), table.batches(schema, _BATCH_BYTES)):
            try:
                writer.write_batch(batch)
            except arrow.ArrowInvalid as error:
                raise Error(f"pyarrow cannot write it ({error}) Write .arrows, a stream.") from None
            yield file.take_run()
    yield file.take_run()


class _GrowingDictionaries:
    """A file may add to a column's dictionary but not replace it, as Parquet's row groups do."""

    def __init__(self) -> None:
        self._known: dict[int, Any] = {}

    def __call__(self, batch: Any) -> Any:
        arrow, columns = import_arrow(), batch.columns
        for at, column in enumerate(columns):
            if not arrow.types.is_dictionary(column.type):
                continue
            if not self._known.setdefault(at, column).dictionary.equals(column.dictionary):
                try:
                    both = arrow.chunked_array([self._known[at], column]).unify_dictionaries()
                except arrow.ArrowInvalid as error:
                    name = batch.schema.names[at]
                    raise Error(f"{name!r} has too many categories ({error}).") from None
                self._known[at] = columns[at] = both.chunk(1)
        return arrow.record_batch(columns, schema=batch.schema)


BACKEND = Backend(read, export_table=export_table, check=lambda specs: import_arrow())
