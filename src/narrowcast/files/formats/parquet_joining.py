"""Parquet files of one schema joined into one, without decoding them.

pyarrow encodes a file on one thread, at 7 ns for each int8. So each row group is encoded as a file
of its own, on any thread. To join them, only the offsets in their footers must change.
"""

import io
from collections.abc import Iterable
from typing import IO

from narrowcast.files.formats import thrift

# Field numbers of parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROWS, _GROUPS = 3, 4
_COLUMNS, _GROUP_OFFSETS, _ORDINAL = 1, (5,), 7
_CHUNK_OFFSETS, _METADATA = (2, 4, 6), 3
_PAGE_OFFSETS = (9, 10, 11, 14)
# A file starts with its signature, and ends with its footer's length and the signature.
_HEAD_BYTES, _TAIL_BYTES = 4, 8


def write_joined(file: IO[bytes], empty: memoryview, parts: Iterable[memoryview]) -> None:
    """`empty` has the schema and no row group. No part may have a page index."""
    _, whole = _split(empty)
    file.write(signature := empty[:_HEAD_BYTES])
    groups = whole[_GROUPS].items
    for pages, footer in map(_split, parts):
        shift = file.tell() - _HEAD_BYTES
        for group in footer[_GROUPS].items:
            group.pop(_ORDINAL, None)  # Only encryption needs it.
            _move(group, _GROUP_OFFSETS, shift)
            for column in group[_COLUMNS].items:
                _move(column, _CHUNK_OFFSETS, shift)
                _move(column[_METADATA], _PAGE_OFFSETS, shift)
            groups.append(group)
        whole[_ROWS] += footer[_ROWS]
        file.write(pages)
    data = thrift.encoded(whole)
    file.writelines([data, len(data).to_bytes(4, "little"), signature])


def _split(data: memoryview) -> tuple[memoryview, thrift.Struct]:
    end = len(data) - _TAIL_BYTES - int.from_bytes(data[-_TAIL_BYTES:-_HEAD_BYTES], "little")
    return data[_HEAD_BYTES:end], thrift.read_struct(io.BytesIO(data[end:]))


def _move(struct: thrift.Struct, fields: Iterable[int], shift: int) -> None:
    for field in fields:
        if struct.get(field):  # 0 stands for none.
            struct[field] += shift
