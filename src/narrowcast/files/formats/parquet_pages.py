"""The sizes in Parquet's page headers. pyarrow fills as much memory as a damaged one claims."""

import contextlib
import io
from typing import Any

from narrowcast.errors import Error
from narrowcast.files.formats.thrift import read_struct

# A page of numbers has a header of under 200 bytes. Old writers leave one out of a column's size.
_HEADER_BYTES = 1024
# Its fields.
_UNPACKED_SIZE, _STORED_SIZE = 2, 3


def check_page_sizes(handle: Any, column: Any) -> None:
    """Refuse a page that claims more bytes than the footer gives its whole column chunk.

    `handle` is the Arrow file that is open already: to open one for each page slows reading by 5%.
    """
    at = column.dictionary_page_offset or column.data_page_offset
    stop = min(at + column.total_compressed_size, handle.size())
    # pyarrow has its own words for a header that makes no sense.
    with contextlib.suppress(LookupError, RecursionError, TypeError):
        while 0 < at < stop:
            header = io.BytesIO(handle.read_at(_HEADER_BYTES, at))
            sizes = read_struct(header)
            stored, unpacked = abs(sizes[_STORED_SIZE]), abs(sizes[_UNPACKED_SIZE])
            if stored > stop - at + _HEADER_BYTES or unpacked > column.total_uncompressed_size:
                raise Error(
                    f"the page at byte {at:,} claims {max(stored, unpacked):,} bytes, "
                    "which is more than its column has, so the file is damaged."
                )
            at += header.tell() + stored
