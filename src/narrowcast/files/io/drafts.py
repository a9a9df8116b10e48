"""An unfinished file that threads and processes fill at their own offsets.

Large writes go straight to the disk where the file system allows it. That saves a copy, leaves
nothing for the final sync to wait for, and keeps a huge output from emptying the page cache.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from narrowcast.files.arrays import Spec
from narrowcast.files.io.scratch import PAGE, Bytes, Scratch, over
from narrowcast.files.io.system import DIRECT_BYTES, set_size, where_supported, write_at
from narrowcast.jit.launcher import address_of
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand


@dataclass(frozen=True)
class Draft:
    path: Path
    name: str = ""
    """Its final name. A temporary file has none, and stays in the page cache to be read again."""
    suffix: str = ""
    """That of its format, which its name may not have."""

    def begin(self, header: bytes, size: int) -> None:
        """Write the header and claim `size` bytes in all, so that a full disk shows at once."""
        with io.FileIO(self.path, "r+") as file:
            write_at(file, 0, header)
            set_size(file, size)

    def lay_out(self, header: bytes, specs: Mapping[str, Spec]) -> dict[str, Slot]:
        """Begin a file in which the arrays follow the header, and one another, with no gaps."""
        slots, offset = {}, len(header)
        for name, spec in specs.items():
            slots[name] = Slot(self, offset, spec)
            offset += spec.nbytes
        self.begin(header, offset)
        return slots

    def write(self, offset: int, data: Bytes) -> None:
        """Write at `offset`; fastest from a buffer that `Scratch.take` placed for that offset."""
        head = -offset % PAGE
        tail = len(data) - (offset + len(data)) % PAGE
        can_be_direct = tail - head >= DIRECT_BYTES and (address_of(data) - offset) % PAGE == 0
        if can_be_direct and self._write_direct(offset + head, data[head:tail]):
            pieces = [(offset, data[:head]), (offset + tail, data[tail:])]
        else:
            pieces = [(offset, data)]
        with io.FileIO(self.path, "r+") as file:
            for at, piece in pieces:
                write_at(file, at, piece)

    def _write_direct(self, offset: int, pages: Bytes) -> bool:
        if sys.platform == "linux" and self.name:
            flags = os.O_WRONLY | os.O_DIRECT
            with where_supported(), io.FileIO(os.open(self.path, flags), "w") as file:
                write_at(file, offset, pages)
                return True
        return False


@dataclass(frozen=True)
class Slot:
    """The place of one array in a draft. Chunks may come in any order, and more than once."""

    draft: Draft
    offset: int
    spec: Spec

    @contextlib.contextmanager
    def filling(self, chunk: Chunk, scratch: Scratch) -> Iterator[Operand]:
        """An operand for the caller to fill with `chunk`, which is then written."""
        with self.filling_bytes(chunk, scratch) as data:
            yield over(data, self.spec.dtype, chunk.shape)

    @contextlib.contextmanager
    def filling_bytes(self, chunk: Chunk, scratch: Scratch) -> Iterator[Bytes]:
        place = self.spec.bytes_of(chunk)
        data = scratch.take(place.stop - place.start, self.offset + place.start)
        data[-1:] = 0  # Packed values may leave bits of it unused.
        yield data
        self.write(place.start, data, scratch)

    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        """Store packed, little-endian values from the array's byte `start`. May change `data`."""
        self.draft.write(self.offset + start, data)
