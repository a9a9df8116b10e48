"""Compiled kernels on disk, one checksummed file for each. Any failure is only a miss."""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

_SOURCE = Path(__file__).parents[1]
_IMPORTED_AT = time.time()
# Some file systems round times to this many seconds, so a second edit within it could go unseen.
_COARSEST_TICK = 2
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITABLE_BY_OTHERS = 0o022


def key(*parts: object) -> str:
    """A name that changes with any of `parts`, and with any line of narrowcast's source."""
    return _name(_source_digest(), parts)


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError), (_folder() / name).open("rb") as file:
        stored = file.read()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if _is_private(os.fstat(file.fileno())) and checksum == _checksum(name, code):
            return code
    return None


def write(name: str, code: bytes) -> None:
    import tempfile  # It takes 5 ms, which a run on a warm cache is spared.

    with contextlib.suppress(OSError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(name, code) + code)
            Path(temporary).replace(folder / name)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _folder() -> Path:
    return Path(os.environ.get("NARROWCAST_CACHE_DIR") or platformdirs.user_cache_dir("narrowcast"))


def _is_private(status: os.stat_result) -> bool:
    """A cached file is run as code, so one that another user could have written is ignored."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@functools.cache
def _source_digest() -> bytes:
    """A hash of every source file. It is cached too, by the files' sizes and times, as git does."""
    files = sorted(_source_files(str(_SOURCE))) if _SOURCE.is_dir() else []
    changes = [max(modified, changed) for _, _, modified, changed in files]
    now = time.time()
    if not files or any(_IMPORTED_AT < changed <= now for changed in changes):
        return os.urandom(16)  # The files are not the code that runs, as after an upgrade.
    name = _name(files)
    if (digest := read(name)) is None:
        digest = hashlib.sha256(b"".join(Path(path).read_bytes() for path, *_ in files)).digest()
        if max(changes) < now - _COARSEST_TICK:
            write(name, digest)
    return digest


def _source_files(folder: str) -> Iterator[tuple[str, int, float, float]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py") and entry.is_file():
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime, status.st_ctime
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)
