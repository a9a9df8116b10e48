"""Where Arrow's record batches lie, and what they hold. pyarrow tells only by unpacking each."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from narrowcast.errors import Error
from narrowcast.files.io.input import Input

FILE_MARK, STREAM_MARK = b"ARROW1", b"\xff" * 4
# Field numbers of Arrow's File.fbs and Message.fbs: of Footer, Message and RecordBatch.
_SCHEMA, _BATCH_BLOCKS = 1, 3
_KIND, _HEADER, _BODY_BYTES = 1, 2, 3
_ROWS, _NODES, _BUFFERS, _COMPRESSION, _VIEW_BUFFERS = range(5)
_RECORD_BATCH = 3
_CODECS = ("lz4", "zstd")


class FlatTable(NamedTuple):
    """A table of FlatBuffers. What makes no sense raises a `struct.error`."""

    data: bytes
    start: int

    @classmethod
    def root(cls, data: bytes) -> FlatTable:
        return cls(data, struct.unpack_from("<I", data)[0])

    def number(self, field: int, code: str) -> int:
        return self._at(place, code) if (place := self._place(field)) else 0

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def table(self, field: int) -> FlatTable:
        return FlatTable(self.data, self._place(field) + self.number(field, "I"))

    def structs(self, field: int, codes: str) -> list[tuple[Any, ...]]:
        start = self.table(field).start
        nbytes = self._at(start, "I") * struct.calcsize(f"<{codes}") if start else 0
        return list(struct.iter_unpack(f"<{codes}", self.data[start + 4 : start + 4 + nbytes]))

    def _place(self, field: int) -> int:
        index, entry = self.start - self._at(self.start, "i"), 4 + 2 * field
        offset = self._at(index + entry, "H") if entry < self._at(index, "H") else 0
        return offset and self.start + offset

    def _at(self, place: int, code: str) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, place)[0])


class BatchHeader(NamedTuple):
    rows: int
    codec: str | None
    nodes: list[tuple[int, int]]
    """Each array's counts of values and of nulls. An array comes before its children."""
    buffers: list[tuple[int, int]]
    """The offset in the file and the size of each."""
    view_buffers: list[int]
    """How many more buffers each array of string views has."""

    @classmethod
    def at(cls, file: Input, offset: int) -> BatchHeader:
        message, body = _message_at(file, offset)
        if not message or message.number(_KIND, "B") != _RECORD_BATCH:
            raise struct.error
        batch, codec = message.table(_HEADER), None
        if batch.has(_COMPRESSION):
            codec = _CODECS[batch.table(_COMPRESSION).number(0, "B")]
        buffers = [(body.start + at, size) for at, size in batch.structs(_BUFFERS, "QQ")]
        if (rows := batch.number(_ROWS, "q")) < 0 or max(map(sum, buffers), default=0) > body.stop:
            raise struct.error
        views = [count for (count,) in batch.structs(_VIEW_BUFFERS, "Q")]
        return cls(rows, codec, batch.structs(_NODES, "QQ"), buffers, views)


class BatchPlace(NamedTuple):
    start: int
    """The offset from which a stream reads the batch, with any dictionaries that it needs."""
    header: int


class StreamEndError(Error):
    """pyarrow takes a stream whose writer was stopped for whole, and ignores what follows one."""


def is_stream(file: Input) -> bool:
    return file.peek(0, len(FILE_MARK)) != FILE_MARK


def is_little_endian(file: Input) -> bool:
    first = _message_at(file, 0)[0] if is_stream(file) else None
    schema = first.table(_HEADER) if first else _footer(file).table(_SCHEMA)
    return schema.number(0, "h") == 0


def batch_places(file: Input) -> Iterator[BatchPlace]:
    if not is_stream(file):
        yield from (BatchPlace(at, at) for (at,) in _footer(file).structs(_BATCH_BLOCKS, "Q16x"))
        return
    start = offset = _message_at(file, 0)[1].stop
    while True:
        message, body = _message_at(file, offset)
        if not message:
            break
        if message.number(_KIND, "B") == _RECORD_BATCH:
            yield BatchPlace(start, offset)
            start = body.stop
        offset = body.stop
    if file.peek(body.stop, 1):
        raise StreamEndError("is followed by more data")


def _footer(file: Input) -> FlatTable:
    end = file.size - len(FILE_MARK) - 4
    size = int.from_bytes(file.peek(end, 4), "little")
    return FlatTable.root(file.peek(end - size, size))


def _message_at(file: Input, offset: int) -> tuple[FlatTable | None, range]:
    """A message, or None for the end mark, and where its body lies."""
    head = file.peek(offset, 8)
    skip = 8 if head.startswith(STREAM_MARK) else 4  # Before 2019 a message had no mark.
    size = int.from_bytes(head[skip - 4 : skip], "little")
    start = _within(file, offset + skip + size)
    message = FlatTable.root(file.peek(offset + skip, size)) if size else None
    nbytes = message.number(_BODY_BYTES, "Q") if message else 0
    return message, range(start, _within(file, start + nbytes))


def _within(file: Input, offset: int) -> int:
    if file.size_up_to(offset) < offset:
        raise StreamEndError("has no end mark, so it may be cut")
    return offset
