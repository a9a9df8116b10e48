"""The calls on files that differ between Linux, macOS and Windows."""

import contextlib
import errno
import io
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from narrowcast.files.io.scratch import Bytes

_UNSUPPORTED = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOTSUP)
# Below this, waiting for the disk costs more than a copy into the page cache.
DIRECT_BYTES = 256 << 10

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import weakref

    # Windows has no read at an offset, but no fork either, so a lock can guard a file's position.
    _positions = weakref.WeakKeyDictionary[io.FileIO, threading.Lock]()

    def read_at(file: io.FileIO, offset: int, out: memoryview) -> int:
        with _positions.setdefault(file, threading.Lock()):
            file.seek(offset)
            return file.readinto(out)

    def _write_some(file: io.FileIO, offset: int, data: memoryview) -> int:
        with _positions.setdefault(file, threading.Lock()):
            file.seek(offset)
            return file.write(data)

    def set_size(file: io.FileIO, size: int) -> None:
        file.seek(size)  # `truncate` would write the whole file as zeros.
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        if not ctypes.WinDLL("kernel32", use_last_error=True).SetEndOfFile(handle):
            raise ctypes.WinError(ctypes.get_last_error())

    def _lock(file: io.FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def read_at(file: io.FileIO, offset: int, out: memoryview) -> int:
        """Read some bytes without the file's position, which forked processes share."""
        return os.preadv(file.fileno(), [out], offset)

    def _write_some(file: io.FileIO, offset: int, data: memoryview) -> int:
        return os.pwrite(file.fileno(), data, offset)

    def set_size(file: io.FileIO, size: int) -> None:
        """Claim the room too, where that is possible, so that a full disk shows at once."""
        if sys.platform == "linux" and size >= DIRECT_BYTES:
            with where_supported():
                os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)

    def _lock(file: io.FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def write_at(file: io.FileIO, offset: int, data: bytes | Bytes) -> None:
    view, done = memoryview(data), 0  # type: ignore[arg-type]
    while done < len(view):
        done += _write_some(file, offset + done, view[done : done + (1 << 30)])


def try_lock(file: io.FileIO) -> bool:
    """Lock `file` until it is closed. False if another holds it; True where locks do not exist."""
    try:
        _lock(file)
    except OSError as error:
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def sync(path: Path, *, is_folder: bool = False) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    if is_folder and sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_WRONLY)
    try:
        with where_supported():
            os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
            with where_supported(errno.ENOTTY):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def where_supported(*other_codes: int) -> Iterator[None]:
    """Skip the rest of the block if the file system does not offer a call in it."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED + other_codes:
            raise
