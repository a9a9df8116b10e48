"""The sizes in Parquet's page headers. pyarrow fills as much memory as a damaged one claims."""

import contextlib
import io
from typing import Any

from narrowcast.errors import Error

# A page of numbers has a header of under 200 bytes. Old writers leave one out of a column's size.
_HEADER_BYTES = 1024
# The types of Thrift's compact protocol that such a header uses, and the header's two sizes.
_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12
_UNPACKED_SIZE, _STORED_SIZE = 2, 3


def check_page_sizes(handle: Any, column: Any) -> None:
    """Refuse a page that claims more bytes than the footer gives its whole column chunk.

    `handle` is the Arrow file that is open already: to open one for each page slows reading by 5%.
    """
    at = column.dictionary_page_offset or column.data_page_offset
    stop = min(at + column.total_compressed_size, handle.size())
    # pyarrow has its own words for a header that makes no sense.
    with contextlib.suppress(LookupError, RecursionError):
        while 0 < at < stop:
            header = io.BytesIO(handle.read_at(_HEADER_BYTES, at))
            sizes = _integers_of_struct(header)
            stored, unpacked = sizes[_STORED_SIZE], sizes[_UNPACKED_SIZE]
            if stored > stop - at + _HEADER_BYTES or unpacked > column.total_uncompressed_size:
                raise Error(
                    f"the page at byte {at:,} claims {max(stored, unpacked):,} bytes, "
                    "which is more than its column has, so the file is damaged."
                )
            at += header.tell() + stored


def _integers_of_struct(stream: io.BytesIO) -> dict[int, int]:
    """Step over a Thrift struct, and return the magnitudes of its integers by field number."""
    integers, field = {}, 0
    while tag := stream.read(1)[0]:
        field, kind = field + (tag >> 4), tag & 15
        if kind in _INTEGERS:
            integers[field] = _varint(stream) >> 1
        elif kind == _BINARY:
            stream.read(min(_varint(stream), _HEADER_BYTES))
        elif kind == _STRUCT:
            _integers_of_struct(stream)
    return integers


def _varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift
