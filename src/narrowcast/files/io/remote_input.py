"""A file on another machine, of which only the ranges that are read are fetched."""

from pathlib import Path
from typing import cast

from narrowcast.errors import Error
from narrowcast.files.io.input import Input
from narrowcast.files.io.parallel import MAX_THREADS, ordered_map
from narrowcast.files.io.remote_path import RemotePath
from narrowcast.files.io.scratch import Bytes

# Larger requests spread the wait for each. A chunk is one, since chunks are read side by side.
REQUEST_BYTES = 5 << 20


class RemoteInput(Input):
    """Every reply is checked against the size and version that the file had when it was opened."""

    def __init__(self, address: RemotePath) -> None:
        self.path, self._address, self._head = cast(Path, address), address, address.head

    def size_up_to(self, limit: float) -> int:
        return int(min(self._head.size, limit))

    def read_into(self, offset: int, out: Bytes) -> None:
        stop, view = offset + len(out), out.data
        if stop > self._head.size:
            raise Error(f"{self.path} ends before byte {stop:,}.")
        if stop <= len(self._head.data):
            view[:] = self._head.data[offset:stop]
            return

        def fetch(start: int) -> None:
            end = min(start + REQUEST_BYTES, stop)
            view[start - offset : end - offset] = self._address.requests.read(
                start, end, self._head
            )

        list(ordered_map(fetch, range(offset, stop, REQUEST_BYTES), MAX_THREADS))
