"""The columns of a compressed Arrow batch, unpacked a few rows at a time.

pyarrow unpacks a batch whole, and pandas puts 65,536 rows in each: 400 MB at 1,536 columns. But
every buffer is compressed by itself, so each can be read as a stream.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from narrowcast.files.columns.table import import_arrow
from narrowcast.files.formats.arrow_headers import BatchHeader

# What a buffer gives as its unpacked size if it was left as it is.
_NOT_COMPRESSED = -1
_SKIP_BYTES = 1 << 20
_OFFSET_TYPES = dict.fromkeys(("list", "map", "string", "binary"), "<i4")
_OFFSET_TYPES |= dict.fromkeys(("large_list", "large_string", "large_binary"), "<i8")
_WITHOUT_VALIDITY = ("null", "sparse_union", "dense_union", "run_end_encoded")
_VIEWS = ("string_view", "binary_view")


def _family(kind: Any) -> str:
    return str(kind).partition("<")[0]


def _stored(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def _arrays_in(kind: Any) -> Iterator[Any]:
    """A type and all that lie within it, in the order of a header's nodes."""
    yield (kind := _stored(kind))
    for number in range(kind.num_fields):
        yield from _arrays_in(kind.field(number).type)


def _can_stream(kind: Any) -> bool:
    types = import_arrow().types
    is_plain = types.is_primitive(kind) and _family(kind) not in ("bool", "null")
    return is_plain or _family(kind) in (*_OFFSET_TYPES, "fixed_size_list", "struct")


class ColumnStart(NamedTuple):
    """How many nodes, buffers and arrays of views come before a column in a batch's header."""

    nodes: int
    buffers: int
    views: int


def streamed_columns(schema: Any) -> dict[str, ColumnStart]:
    """Those that can be read in pieces. The rest, such as categories, are seldom large."""
    found, nodes, buffers, views = {}, 0, 0, 0
    for field in schema:
        kinds = list(_arrays_in(field.type))
        if all(map(_can_stream, kinds)):
            found[field.name] = ColumnStart(nodes, buffers, views)
        nodes += len(kinds)
        buffers += sum(kind.num_buffers - (_family(kind) in _WITHOUT_VALIDITY) for kind in kinds)
        views += sum(_family(kind) in _VIEWS for kind in kinds)
    return found


class _BufferStream:
    def __init__(self, handle: Any, codec: str | None, offset: int, size: int) -> None:
        self._stream, self.left = handle.get_stream(offset, size), size
        if codec and size:
            claimed = int.from_bytes(self.take(8), "little", signed=True)
            if claimed != _NOT_COMPRESSED:
                self._stream = import_arrow().CompressedInputStream(self._stream, codec)
                self.left = claimed

    def take(self, count: int) -> Any:
        if not 0 <= count <= self.left or len(data := self._stream.read_buffer(count)) < count:
            raise OSError("a buffer is shorter than its column needs")
        self.left -= count
        return data

    def finish(self) -> None:
        """Damage may show only at the end."""
        while self.left:
            self.take(min(self.left, _SKIP_BYTES))
        if self._stream.read(1):
            raise OSError("a buffer is longer than it claims")


class _ArrayStream:
    def __init__(
        self, kind: Any, nodes: Iterator[tuple[int, int]], buffers: Iterator[_BufferStream]
    ) -> None:
        self._kind, self._taken = kind, 0
        stored, (_, nulls) = _stored(kind), next(nodes)
        self._offset_type = _OFFSET_TYPES.get(_family(stored))
        validity, *self._buffers = itertools.islice(buffers, stored.num_buffers)
        self._validity = np.frombuffer(validity.take(validity.left), np.uint8) if nulls else None
        fields = map(stored.field, range(stored.num_fields))
        self._children = [_ArrayStream(field.type, nodes, buffers) for field in fields]
        self._last_offset: Any = None

    def take(self, count: int) -> Any:
        arrow, kind = import_arrow(), _stored(self._kind)
        buffers = [self._validity_of(count)]
        if self._offset_type:
            offsets = self._offsets_of(count)
            buffers.append(arrow.py_buffer(offsets))
            inner = int(offsets[-1])
        else:
            inner = count * (kind.byte_width if self._buffers else getattr(kind, "list_size", 1))
        children, data = self._take_inner(inner)
        array = arrow.Array.from_buffers(kind, count, [*buffers, *data], children=children)
        return array if kind is self._kind else self._kind.wrap_array(array)

    def _take_inner(self, count: int) -> tuple[list[Any], list[Any]]:
        """So many values of each child, or bytes of its own."""
        data = self._buffers[bool(self._offset_type) :]
        return [each.take(count) for each in self._children], [each.take(count) for each in data]

    def _validity_of(self, count: int) -> Any:
        first, self._taken = self._taken, self._taken + count
        if self._validity is None:
            return None
        bits = np.unpackbits(self._validity[first // 8 : self._taken // 8 + 1], bitorder="little")
        return import_arrow().py_buffer(np.packbits(bits[first % 8 :], bitorder="little"))

    def _offsets_of(self, count: int) -> Any:
        dtype, stream = np.dtype(self._offset_type), self._buffers[0]
        if not count:  # An empty array need not have even one offset.
            return np.zeros(1, dtype)
        if self._last_offset is None:
            self._last_offset = np.frombuffer(stream.take(dtype.itemsize), dtype)
            self._take_inner(int(self._last_offset[0]))
        ends = np.frombuffer(stream.take(count * dtype.itemsize), dtype)
        offsets = np.concatenate([self._last_offset, ends]) - self._last_offset
        self._last_offset = ends[-1:]
        return offsets


class ColumnStream:
    """One column of a batch, whose rows are taken in order."""

    def __init__(self, handle: Any, header: BatchHeader, kind: Any, start: ColumnStart) -> None:
        kinds = list(_arrays_in(kind))
        first = start.buffers + sum(header.view_buffers[: start.views])
        places = range(first, first + sum(each.num_buffers for each in kinds))
        self._buffers = [_BufferStream(handle, header.codec, *header.buffers[at]) for at in places]
        self.nbytes, self._rows_left = sum(each.left for each in self._buffers), header.rows
        nodes = [header.nodes[start.nodes + at] for at in range(len(kinds))]
        if nodes[0][0] != header.rows:
            raise OSError("a column is not as long as its batch")
        self._array = _ArrayStream(kind, iter(nodes), iter(self._buffers))

    def take(self, rows: int) -> Any:
        array = self._array.take(rows := min(rows, self._rows_left))
        self._rows_left -= rows
        if not self._rows_left:
            for each in self._buffers:
                each.finish()
        return array
