"""Compiled kernels on disk, one checksummed file for each. Any failure is only a miss."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITABLE_BY_OTHERS = 0o022


def key(*parts: object) -> str:
    """A name that changes with any of `parts`, and with any line of narrowcast's source."""
    return hashlib.sha256(repr((_source_digest(), parts)).encode()).hexdigest()[:40]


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


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
