"""Bytes that can be read at any offset, from any thread, and from both sides of a fork."""

from __future__ import annotations

import abc
import errno
import io
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.io.parallel import PerProcess
from narrowcast.files.io.scratch import Bytes
from narrowcast.files.io.system import read_at, write_at

_UNPACK_BYTES, _STREAM_BYTES = 1 << 20, 256 << 10
# How far past its header's size a stream is unpacked, so that a near miss can be explained.
_EXCESS_BYTES = 1 << 20
_mappings: weakref.WeakValueDictionary[Input, Bytes] = weakref.WeakValueDictionary()


class Input(abc.ABC):
    """A kind of input supplies `size_up_to` and `read_into`. All else is built on those."""

    path: Path
    format: str | None = None
    """The suffix to read it by, where the caller overrules its own."""
    is_lazy = False
    """Whether finding `size` means unpacking everything."""

    @abc.abstractmethod
    def size_up_to(self, limit: float) -> int:
        """The size, or `limit` if that is less. For a stream, this is cheaper than `size`."""

    @abc.abstractmethod
    def read_into(self, offset: int, out: Bytes) -> None:
        """Fill `out` with the bytes from `offset` on, or refuse."""

    @property
    def size(self) -> int:
        return self.size_up_to(float("inf"))

    def check_not_far_past(self, expected: int) -> None:
        """Call this before `size`, with the largest size that the header can account for."""
        limit = 2 * expected + _EXCESS_BYTES
        if self.is_lazy and self.size_up_to(limit + 1) > limit:
            raise Error(
                f"{self.path} unpacks to over {limit:,} bytes, but at most {expected:,} were "
                "expected.\nIt is damaged, or not in the format that its name says."
            )

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuse if the bytes are no longer those that were opened. `read_into` does so itself."""

    def peek(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes: fewer where the input ends first."""
        out = np.empty(max(self.size_up_to(offset + count) - offset, 0), np.uint8)
        if len(out):
            self.read_into(offset, out)
        return out.tobytes()

    def map(self, offset: int, count: int) -> Bytes:
        """Read-only bytes: a view if the input can be mapped, and else a copy."""
        return self.map_part(offset, count)

    def map_part(self, offset: int, count: int) -> Bytes:
        """Like `map`, but the bytes leave memory as soon as no array refers to them."""
        out = np.empty(count, np.uint8)
        self.read_into(offset, out)
        out.flags.writeable = False
        return out

    def stream(self, on_read: Callable[[int], None] = lambda count: None) -> io.BufferedReader:
        """A file object with a position of its own, for one reader."""
        return io.BufferedReader(_InputStream(self, on_read), _STREAM_BYTES)

    def for_library(self) -> str | IO[bytes]:
        """A path if there is one, which is faster, or a stream. `check_unchanged` after reading."""
        return self.stream()


class LocalInput(Input):
    """An input in a file of this machine, which can be mapped."""

    @abc.abstractmethod
    def _open(self) -> AbstractContextManager[io.FileIO]: ...

    def read_into(self, offset: int, out: Bytes) -> None:
        view, done = out.data, 0
        present = self.size_up_to(offset + len(view)) - offset
        with self._open() as file:
            while done < present and (count := read_at(file, offset + done, view[done:])):
                done += count
        self.check_unchanged()
        if done < len(out):
            raise Error(f"{self.path} ends before byte {offset + len(out):,}.")

    def read_rows(self, offset: int, stride: int, out: Bytes) -> None:
        """Fill each row of the matrix `out` from `stride` bytes further on than the last."""
        self.size_up_to(offset + stride * len(out))
        with self._open() as file:
            for number, row in enumerate(out):
                if read_at(file, offset + number * stride, row.data) < len(row):
                    self.read_into(offset + number * stride, row)
        self.check_unchanged()

    def map(self, offset: int, count: int) -> Bytes:
        whole = _mappings.get(self)  # Views share one mapping, since each holds a descriptor.
        if whole is None:
            whole = _mappings[self] = self.map_part(0, self.size)
        return whole[offset : offset + count]

    def map_part(self, offset: int, count: int) -> Bytes:
        if not count:
            return np.frombuffer(b"", np.uint8)
        self.size_up_to(offset + count)
        skip = offset % mmap.ALLOCATIONGRANULARITY
        try:
            with self._open() as file:
                pages = mmap.mmap(
                    file.fileno(), skip + count, access=mmap.ACCESS_READ, offset=offset - skip
                )
        finally:
            self.check_unchanged()
        return np.frombuffer(pages, np.uint8, count, skip)

    def map_ahead(self, offset: int, count: int) -> Bytes:
        """Like `map_part`, but the pages are read now, in order, which suits a disk."""
        data = self.map_part(offset, count)
        data[:: 16 * mmap.PAGESIZE].sum()  # A fault brings in its neighbours too.
        self.check_unchanged()
        return data


class InputFile(LocalInput):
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
        self._absolute = str(path.absolute())
        self._size, self._modified = status.st_size, status.st_mtime_ns

    def size_up_to(self, limit: float) -> int:
        return int(min(self._size, limit))

    def check_unchanged(self) -> None:
        status = os.stat(self._absolute)  # noqa: PTH116
        if (status.st_size, status.st_mtime_ns) != (self._size, self._modified):
            raise Error(f"{self.path} changed while it was being read. Try again.")

    def for_library(self) -> str:
        return self._absolute

    def _open(self) -> io.FileIO:
        return io.FileIO(self._absolute)


class Spool(LocalInput):
    """Bytes made from `path`, kept in a nameless temporary file that no crash can leave behind."""

    def __init__(self, path: Path, folder: Path | None) -> None:
        import tempfile

        self.path, self._folder, self._size = path, folder or tempfile.gettempdir(), 0
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes | Bytes) -> None:
        try:
            write_at(self._file, self._size, data)
        except OSError as error:
            error.filename = f"{self.path}, unpacked in {self._folder}"
            raise
        self._size += len(data)

    def size_up_to(self, limit: float) -> int:
        return int(min(self._size, limit))

    def _open(self) -> AbstractContextManager[io.FileIO]:
        return nullcontext(self._file)

    def __reduce__(self) -> NoReturn:
        raise Error(
            f"{self.path} is compressed or text, so it cannot be read in parts by other processes. "
            "Convert it on one machine."
        )


class Unpacked(Spool):
    """A compressed stream, unpacked only as far as it has been read.

    A forked process opens the stream anew, since another thread may have been in the midst of it.
    It shares the spool, which is safe because both write the same bytes at the same offsets.
    So each call of `open_stream` must give a stream that shares no position or lock with another.
    """

    is_lazy = True

    def __init__(
        self,
        path: Path,
        folder: Path | None,
        open_stream: Callable[[], io.BufferedIOBase],
        salvage: bool | None = None,
    ) -> None:
        """`salvage` is None where the format has no use for a part of the stream."""
        super().__init__(path, folder)
        self._open_stream, self._salvage = open_stream, salvage
        self._lock, self._streams = PerProcess(threading.Lock), dict[int, io.BufferedIOBase]()
        self._has_ended = self.was_cut = False

    def size_up_to(self, limit: float) -> int:
        if self._size < limit and not self._has_ended:
            with self._lock.get():
                self._unpack_to(limit)
        return super().size_up_to(limit)

    def _unpack_to(self, limit: float) -> None:
        import gzip
        import lzma
        import zipfile
        import zlib

        damage = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)
        try:
            # The stream is put back only on success, so none is resumed after an error or Ctrl-C.
            if (stream := self._streams.pop(os.getpid(), None)) is None:
                stream = self._open_stream()
                for start in range(0, self._size, _UNPACK_BYTES):
                    stream.read(min(self._size - start, _UNPACK_BYTES))
            while self._size < limit and not self._has_ended:
                self.append(piece := stream.read1(_UNPACK_BYTES))
                self._has_ended = not piece
            self._streams[os.getpid()] = stream
        except EOFError:
            if not self._salvage:
                keep = f", or keep the whole rows with {option('salvage', True)}"
                advice = f"Fetch it again{'' if self._salvage is None else keep}."
                raise Error(f"{self.path}: the compressed data is cut short. {advice}") from None
            self.was_cut = self._has_ended = True
        except (*damage, UnicodeError) as error:
            raise Error(f"{self.path}: the compressed data is damaged ({error}).") from None


class _InputStream(io.RawIOBase):
    def __init__(self, source: Input, on_read: Callable[[int], None]) -> None:
        self._source, self._on_read, self._position = source, on_read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = self._source.size if whence == os.SEEK_END else 0
        position = offset + (self._position if whence == os.SEEK_CUR else end)
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = max(self._source.size_up_to(self._position + len(buffer)) - self._position, 0)
        self._source.read_into(self._position, np.frombuffer(buffer, np.uint8, count))
        self._position += count
        self._on_read(count)
        return count
