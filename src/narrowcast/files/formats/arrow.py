"""Arrow's own files (Feather) and streams, through pyarrow.

A record batch may be a whole table. So pyarrow is handed mapped bytes, of which only those that are
used take memory, and a large batch is mapped anew for each part of it.
"""

import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.columns.columnar import ColumnarTable, arrow_faults, source_of
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.table import import_arrow
from narrowcast.files.formats import Backend, diagnosis
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.messages import counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

_FILE_MARK, _STREAM_MARK = b"ARROW1", b"\xff" * 4
_BATCH_BYTES = 8 << 20
_MAPPED_BYTES = 16 << 20
# Threads would each unpack a batch of their own, so larger ones than this are read by one thread.
_MOST_UNPACKED_BYTES = 48 << 20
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

    # What is known of a stream once it has been iterated to its end.
    has_end_mark, has_more = True, False

    def __init__(
        self,
        file: Input,
        fields: list[int] | None,
        offsets: Sequence[int] = (),
        *,
        is_large: bool = False,
    ) -> None:
        arrow, self.is_stream = import_arrow(), file.peek(0, len(_FILE_MARK)) != _FILE_MARK
        self._file, self._offsets, self._has_begun = _MappingFile(file), offsets, False
        options = arrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        open_reader = arrow.ipc.open_stream if self.is_stream else arrow.ipc.open_file
        # Arrow's own allocator is quicker, but holds on to a batch or two that have been freed.
        pool = arrow.system_memory_pool() if is_large else None
        self.reader = open_reader(
            arrow.PythonFile(self._file, "r"), options=options, memory_pool=pool
        )

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Each batch, after the offset from which a stream reads it."""
        if not self.is_stream:
            yield from ((0, self[number]) for number in range(self.reader.num_record_batches))
            return
        offset = self._file.tell()
        for batch in self.reader:
            yield offset, batch
            offset = self._file.tell()
        self.has_end_mark = self._file.tell() > offset
        self.has_more = bool(self._file.read(1))

    def __getitem__(self, number: int) -> Any:
        if not self.is_stream:
            return self.reader.get_batch(number)
        if number and not self._has_begun:  # The first dictionaries come before the first batch.
            self.reader.read_next_batch()
        self._has_begun = True
        self._file.seek(self._offsets[number])
        return self.reader.read_next_batch()


class _ArrowReader:
    def __init__(
        self,
        file: Input,
        schema: Any,
        is_mapped: bool,
        offsets: Sequence[int],
        groups: list[int],
        is_large: bool,
    ) -> None:
        """`groups` are the numbers of the batches at which groups start.

        `is_large` says that a batch takes much memory once it is unpacked.
        """
        self._file, self.schema, self._is_mapped = file, schema, is_mapped
        self._offsets, self._groups, self._is_large = offsets, groups, is_large

    def batches(self, names: Sequence[str], first_group: int, rows: int | None) -> Iterator[Any]:
        # To pick fields pyarrow copies them, which is worth it only where they are not mapped.
        fields = None if self._is_mapped else list(map(self.schema.get_field_index, names))
        batches = _Batches(self._file, fields, self._offsets, is_large=self._is_large)
        # A stream may change a dictionary at any batch, so none may be skipped or read twice.
        kinds = (str(self.schema.field(name).type) for name in names)
        is_in_order = batches.is_stream and any("dictionary<" in kind for kind in kinds)
        first = self._groups[first_group] if self._groups else 0
        for number in range(0 if is_in_order else first, len(self._offsets)):
            if number < first:
                batches[number].select(names).validate()
            else:
                yield from self._pieces(batches, number, names, rows, can_repeat=not is_in_order)

    def _pieces(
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
            if start and self._is_mapped and can_repeat:
                batch = batches[number].select(names)
            part, step = batch.slice(start, fitting), rows or fitting
            for at in range(0, len(part), step):
                (piece := part.slice(at, step)).validate(full=True)
                # A piece that is still in use would keep all of its batch beside the next.
                yield _copied(piece) if self._is_large else piece


def _copied(batch: Any) -> Any:
    arrow = import_arrow()
    columns = [arrow.concat_arrays([column]) for column in batch.columns]
    return arrow.record_batch(columns, schema=batch.schema)


def read(file: Input, options: ReadOptions) -> Source:
    if not file.peek(0, len(_FILE_MARK)).startswith((_FILE_MARK, _STREAM_MARK)):
        hint = diagnosis.signature_hint(file)
        raise Error(f"it starts as neither an Arrow file nor an Arrow stream does. {hint}")
    with arrow_faults(file, _FILE_MARK):
        batches = _Batches(file, None, is_large=True)
        schema = batches.reader.schema
        is_mapped, nbytes = _first_batch(file, batches)
        offsets, counts, rows = [], [], 0
        batches = _Batches(file, None if is_mapped else [_cheapest(schema)])
        for offset, batch in batches:
            offsets.append(offset)
            counts.append(len(batch))
            if (rows := rows + len(batch)) >= (options.rows_needed or float("inf")):
                break
    _check_end(batches, rows)
    groups = list(range(len(counts)))
    if is_large := not is_mapped and nbytes > _MOST_UNPACKED_BYTES:
        groups, counts = [0], [rows]
    opener = functools.partial(_ArrowReader, file, schema, is_mapped, offsets, groups, is_large)
    return source_of(ColumnarTable(file, _FILE_MARK, opener, schema, counts), opener(), options)


def _check_end(batches: _Batches, rows: int) -> None:
    """pyarrow takes a stream whose writer was stopped for whole, and ignores what follows one."""
    if batches.has_end_mark and not batches.has_more:
        return
    fault = "is followed by more data" if batches.has_more else "has no end mark, so it may be cut"
    advice = f" To keep those, give {option('rows', f':{rows}')}." if rows else ""
    raise Error(f"after {counted(rows, 'row')} the stream {fault}.{advice}")


def _first_batch(file: Input, batches: _Batches) -> tuple[bool, int]:
    """Whether batches are used where they lie, and about how large one is."""
    if not isinstance(file, LocalInput):
        return False, 0
    for _, batch in itertools.islice(batches, 1):
        batch.validate()
        buffers = (each for column in batch.columns for each in column.buffers() if each)
        return not any(each.is_mutable for each in buffers), batch.get_total_buffer_size()
    return True, 0


def _cheapest(schema: Any) -> int:
    """A column to count rows by."""
    is_primitive = import_arrow().types.is_primitive
    ranks = [(kind.num_fields, not is_primitive(kind)) for kind in schema.types]
    return ranks.index(min(ranks)) if ranks else 0


def export_table(draft: Draft, table: NewTable) -> None:
    arrow, schema = import_arrow(), table.schema()
    new = arrow.ipc.new_stream if draft.suffix == ".arrows" else arrow.ipc.new_file
    options = arrow.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with draft.path.open("wb") as file, new(file, schema, options=options) as writer:
        for batch in map(_GrowingDictionaries(), table.batches(schema, _BATCH_BYTES)):
            try:
                writer.write_batch(batch)
            except arrow.ArrowInvalid as error:
                raise Error(f"pyarrow cannot write it ({error}) Write .arrows, a stream.") from None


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
