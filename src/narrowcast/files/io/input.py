"""Bytes that can be read at any offset, from any thread: a file, or a stream once unpacked."""

from __future__ import annotations

import abc
import contextlib
import errno
import io
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.io.scratch import Bytes

_UNPACK_BYTES = 1 << 20
_mappings: weakref.WeakValueDictionary[Input, Bytes] = weakref.WeakValueDictionary()


class Input(abc.ABC):
    path: Path
    # Whether finding `size` means unpacking everything.
    is_lazy = False

    @abc.abstractmethod
    def size_up_to(self, limit: float) -> int:
        """The size, or `limit` if that is less. For a stream, this is cheaper than `size`."""

    @abc.abstractmethod
    def opened(self, needed: float) -> contextlib.AbstractContextManager[io.FileIO]:
        """A file that is the caller's alone for a while, with the first `needed` bytes in it."""

    @property
    def size(self) -> int:
        return self.size_up_to(float("inf"))

    def read_into(self, offset: int, out: Bytes) -> None:
        rest = out.data
        with self.opened(offset + len(out)) as file:
            file.seek(offset)
            while len(rest):
                count = file.readinto(rest)
                if not count:
                    raise Error(f"{self.path} ends before byte {offset + len(out):,}.")
                rest = rest[count:]

    def peek(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes: fewer where the input ends first."""
        out = np.empty(max(self.size_up_to(offset + count) - offset, 0), np.uint8)
        if len(out):
            self.read_into(offset, out)
        return out.tobytes()

    def map(self, offset: int, count: int) -> Bytes:
        """A read-only view. Views share one mapping, since each mapping holds a descriptor."""
        whole = _mappings.get(self)
        if whole is None:
            whole = _mappings[self] = self.map_part(0, self.size)
        return whole[offset : offset + count]

    def map_part(self, offset: int, count: int) -> Bytes:
        """A read-only view that leaves memory once no array refers to it."""
        if not count:
            return np.frombuffer(b"", np.uint8)
        skip = offset % mmap.ALLOCATIONGRANULARITY
        with self.opened(offset + count) as file:
            pages = mmap.mmap(
                file.fileno(), skip + count, access=mmap.ACCESS_READ, offset=offset - skip
            )
        return np.frombuffer(pages, np.uint8, count, skip)

    def for_library(self) -> str | IO[bytes]:
        """What to hand to a library that opens files itself: a path, or a seekable stream."""
        return self.stream()

    def stream(self, on_read: Callable[[int], None] = lambda count: None) -> io.BufferedReader:
        return io.BufferedReader(_Cursor(self, on_read), _UNPACK_BYTES)


class InputFile(Input):
    """A file that is opened anew for each read.

    So it pickles, needs no closing, and ten thousand shards need no more descriptors than one.
    """

    def __init__(self, path: Path) -> None:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        if not stat.S_ISREG(status.st_mode):
            raise Error(f"{path} is a pipe or a device. Save it to a file first.")
        self.path = path
        self._absolute = path.absolute()
        self._size, self._changed = status.st_size, status.st_mtime_ns

    def size_up_to(self, limit: float) -> int:
        return int(min(self._size, limit))

    @contextlib.contextmanager
    def opened(self, needed: float) -> Iterator[io.FileIO]:
        with io.FileIO(self._absolute) as file:
            yield file
            status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self._size, self._changed):
            raise Error(f"{self.path} changed while it was being read. Try again.")

    def for_library(self) -> str:
        return str(self._absolute)


class Spool(Input):
    """Bytes made from `path`, kept in a nameless temporary file that no crash can leave behind."""

    def __init__(self, path: Path, folder: Path | None) -> None:
        self.path = path
        self._folder = folder
        self._file: io.FileIO | None = None
        self._size = 0
        self._lock = threading.RLock()

    def append(self, data: bytes | Bytes) -> None:
        with self.opened(0) as file:
            file.seek(self._size)
            write_all(file, data)
            self._size += len(data)

    def size_up_to(self, limit: float) -> int:
        return int(min(self._size, limit))

    @contextlib.contextmanager
    def opened(self, needed: float) -> Iterator[io.FileIO]:
        import tempfile

        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self.size_up_to(needed)
            yield self._file

    def __reduce__(self) -> NoReturn:
        raise Error(
            f"{self.path} is compressed or text, so it cannot be read in parts by other processes. "
            "Convert it on one machine."
        )


class Unpacked(Spool):
    """A compressed stream, unpacked only as far as it has been read."""

    is_lazy = True

    def __init__(
        self,
        path: Path,
        folder: Path | None,
        open_stream: Callable[[], io.BufferedIOBase],
        salvage: bool = False,
    ) -> None:
        super().__init__(path, folder)
        self._pieces = _unpack(path, open_stream, salvage)
        self.was_cut = False

    def size_up_to(self, limit: float) -> int:
        with self._lock:
            while self._size < limit and (piece := next(self._pieces, None)) is not None:
                if isinstance(piece, Error):
                    raise piece
                self.append(piece)
                self.was_cut = not piece
            return super().size_up_to(limit)


def _unpack(
    path: Path, open_stream: Callable[[], io.BufferedIOBase], salvage: bool
) -> Iterator[bytes | Error]:
    """The stream's pieces, then an empty one if it was cut, or its fault as often as asked."""
    import gzip
    import lzma
    import zipfile
    import zlib

    damage = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)
    try:
        with open_stream() as stream:
            yield from iter(lambda: stream.read1(_UNPACK_BYTES), b"")
        return
    except EOFError:
        if salvage:
            yield b""
            return
        fault = "is cut short. Fetch it again, or keep the whole rows with --salvage"
    except (*damage, UnicodeError) as error:
        fault = f"is damaged ({error})"
    while True:
        yield Error(f"{path}: the compressed data {fault}.")


class _Cursor(io.RawIOBase):
    """An `Input` as a stream with a position of its own."""

    def __init__(self, source: Input, on_read: Callable[[int], None]) -> None:
        self._source, self._on_read, self._position = source, on_read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = self._source.size if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else end)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._source.peek(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        self._on_read(len(data))
        return len(data)


def write_all(file: io.FileIO, data: bytes | Bytes) -> None:
    rest = memoryview(data)  # type: ignore[arg-type]
    while len(rest):
        rest = rest[file.write(rest) :]
