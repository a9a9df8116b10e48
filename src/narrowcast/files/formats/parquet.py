"""Parquet, through pyarrow."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from narrowcast.errors import Error
from narrowcast.files.columns.columnar import ColumnarTable, arrow_faults, arrow_file, source_of
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.table import import_arrow
from narrowcast.files.formats import Backend
from narrowcast.files.formats.parquet_joining import write_joined
from narrowcast.files.formats.parquet_pages import check_page_sizes
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

# Larger row groups would shorten the footer, but each thread holds two.
_ROW_GROUP_BYTES = 8 << 20
# To encode a batch, pyarrow takes about 12 bytes for each of its values.
_BATCHES_A_GROUP = 32
# The footer gives a column's size as encoded, which a dictionary may make far too small a guess.
_BATCH_BYTES, _MOST_BATCH_ROWS = 4 << 20, 1 << 13
_SIGNATURE = b"PAR1"


class _ParquetReader:
    is_mapped = False

    def __init__(self, file: Input) -> None:
        self._path, self._handle = file.path, arrow_file(file)
        # Without a buffer, or with `pre_buffer`, a whole row group is read into memory first.
        self._parquet = import_arrow("pyarrow.parquet").ParquetFile(
            self._handle, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        self.footer, self.schema = self._parquet.metadata, self._parquet.schema_arrow
        # The footer numbers the leaves of the schema, so each field of a struct counts as one.
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(self._parquet.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)

    def batches(self, names: Sequence[str], first_group: int, rows: int | None) -> Iterator[Any]:
        leaves = [leaf for name in names for leaf in self._leaves[name]]
        for number in range(first_group, self.footer.num_row_groups):
            group = self.footer.row_group(number)
            columns = list(map(group.column, leaves))
            with about(self._path):
                for column in columns:
                    check_page_sizes(self._handle, column)
            nbytes = sum(column.total_uncompressed_size for column in columns)
            fitting = min(group.num_rows * _BATCH_BYTES // max(nbytes, 1) + 1, _MOST_BATCH_ROWS)
            reader = self._parquet.reader
            for batch in reader.iter_batches(rows or fitting, [number], leaves, use_threads=False):
                yield batch.select(names)


def read(file: Input, options: ReadOptions) -> Source:
    if file.is_lazy and file.peek(0, 4) != _SIGNATURE:  # Only the footer says how long it is.
        file.check_not_far_past(0)
    with arrow_faults(file, _SIGNATURE):
        reader = _ParquetReader(file)
        footer = reader.footer
        counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    if sum(counts) != footer.num_rows or any(count < 0 for count in counts):
        raise Error("its row groups do not add up to its count of rows, so it is damaged.")
    opener = functools.partial(_ParquetReader, file)
    return source_of(
        ColumnarTable(file, _SIGNATURE, opener, reader.schema, counts), reader, options
    )


def export_table(draft: Draft, table: NewTable) -> None:
    arrow, schema = import_arrow(), _writable(table.schema())
    try:
        empty = _encoded(schema, {}, [])
        encode = functools.partial(_encoded, schema, _settings(empty, table))
        parts = ordered_map(
            encode, _row_groups(table.batches(schema, _ROW_GROUP_BYTES // _BATCHES_A_GROUP))
        )
        with draft.path.open("wb") as file, contextlib.closing(parts):
            write_joined(file, empty, parts)
    except arrow.ArrowNotImplementedError as error:
        raise Error(f"Parquet cannot hold these columns ({error}). Write .arrow.") from None


def _writable(schema: Any) -> Any:
    """Polars keeps the names of categories as string views, which pyarrow cannot write."""
    arrow = import_arrow()
    for at, field in enumerate(schema):
        if str(field.type).startswith("dictionary<values=string_view"):
            kind = arrow.dictionary(field.type.index_type, arrow.string(), field.type.ordered)
            schema = schema.set(at, field.with_type(kind))
    return schema


def _encoded(schema: Any, settings: dict[str, Any], batches: list[Any]) -> memoryview:
    arrow, parquet = import_arrow(), import_arrow("pyarrow.parquet")
    with parquet.ParquetWriter(sink := arrow.BufferOutputStream(), schema, **settings) as writer:
        if batches:
            writer.write_table(arrow.Table.from_batches(batches))
    return memoryview(sink.getvalue())


def _settings(empty: memoryview, table: NewTable) -> dict[str, Any]:
    """Nobody filters by a vector's values, and they do not compress, so neither is tried."""
    footer = import_arrow("pyarrow.parquet").read_metadata(import_arrow().BufferReader(empty))
    leaves = [each.path for each in footer.schema]
    vectors = {f"{name}.list.element": each.dtype for name, each in table.arrays.items()}
    others = [leaf for leaf in leaves if leaf not in vectors]
    # Parquet gives any integer four bytes, but an index into a dictionary only the bits it needs.
    narrow = [leaf for leaf, dtype in vectors.items() if dtype.is_integer and dtype.bits < 32]
    return {
        "use_dictionary": [*others, *narrow],
        "write_statistics": others,
        "compression": {leaf: "none" if leaf in vectors else "snappy" for leaf in leaves},
        "write_page_index": False,
    }


def _row_groups(batches: Iterator[Any]) -> Iterator[list[Any]]:
    group, nbytes = [], 0
    for batch in batches:
        group.append(batch)
        nbytes += batch.nbytes
        if nbytes >= _ROW_GROUP_BYTES:
            yield group
            group, nbytes = [], 0
    if group:
        yield group


BACKEND = Backend(read, export_table=export_table, check=lambda specs: import_arrow())
