"""The few requests that reading needs, retried, and with failures told in our own words.

Libraries put the whole address in their errors, so none of those is ever quoted or chained.
"""

import errno
import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from narrowcast.errors import Error
from narrowcast.files.messages import import_extra

Reply = TypeVar("Reply")

EXTRA = "remote"
# The seconds to wait before each further try.
RETRY_SECONDS = (0.25, 1.0, 4.0)
# Most headers fit in this, so that opening a file takes one request.
HEAD_BYTES = 64 << 10
_SILENT_SECONDS = 60
# The names under which file systems give something that changes with a file's contents.
_VERSION_KEYS = (
    "etag",
    "generation",
    "blob_id",
    "mtime",
    "lastmodified",
    "last_modified",
    "created",
)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class Head(NamedTuple):
    size: int
    version: str
    data: bytes = b""
    """The first bytes, if they came with the answer."""


class _RequestError(Exception):
    """Its text is safe to show."""

    def __init__(self, reason: str, *, is_transient: bool = False) -> None:
        self.reason, self.is_transient = reason, is_transient


class FileSystem:
    """One address on any of fsspec's file systems. `shown` is what messages call it."""

    def __init__(self, url: str, shown: str) -> None:
        self._url, self._shown = url, shown

    def head(self) -> Head:
        return self._retried(self._head)

    def read(self, start: int, stop: int, opened: Head) -> bytes:
        def read_whole() -> bytes:
            found = self._range(start, stop)
            if found[:2] != opened[:2]:
                raise _RequestError("it changed while it was being read. Try again")
            if len(found.data) != stop - start:
                raise _RequestError("the reply was cut short", is_transient=True)
            return found.data

        return self._retried(read_whole)

    def is_folder(self) -> bool:
        return self._retried(lambda: bool((opened := self._opened())[0].isdir(opened[1])))

    def entries(self) -> dict[str, bool]:
        """Whether each name in the folder is that of a folder."""
        return self._retried(self._entries)

    def _opened(self) -> tuple[Any, str]:
        """fsspec keeps each file system, for this process alone."""
        fsspec, scheme = import_extra("fsspec", EXTRA), self._url.partition(":")[0]
        try:
            fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            raise Error(
                f"{self._shown}: fsspec cannot open this kind of address. {error}"
            ) from None
        opened: tuple[Any, str] = fsspec.core.url_to_fs(self._url)
        return opened

    def _head(self) -> Head:
        system, path = self._opened()
        system.invalidate_cache(path)
        info = {key.lower(): value for key, value in system.info(path).items()}
        if info.get("size") is None or info.get("type") == "directory":
            raise _RequestError("it is not a file of a known size")
        return Head(info["size"], str([info.get(key) for key in _VERSION_KEYS]))

    def _range(self, start: int, stop: int) -> Head:
        system, path = self._opened()
        data = system.cat_file(path, start=start, end=stop)
        return self._head()._replace(data=data)

    def _entries(self) -> dict[str, bool]:
        system, path = self._opened()
        system.invalidate_cache(path)
        found = {each["name"].rstrip("/"): each["type"] for each in system.ls(path, detail=True)}
        found.pop(path.rstrip("/"), None)
        return {name.rpartition("/")[2]: kind == "directory" for name, kind in found.items()}

    def _retried(self, request: Callable[[], Reply]) -> Reply:
        for wait in (*RETRY_SECONDS, None):
            try:
                return request()
            except Error:
                raise
            except Exception as error:
                failure, is_transient = self._in_own_words(error)
            if wait is None or not is_transient:
                break
            time.sleep(wait)
        raise failure

    def _in_own_words(self, error: Exception) -> tuple[Exception, bool]:
        """The error to raise, and whether another try might succeed."""
        status = getattr(error, "status", None)
        if isinstance(error, FileNotFoundError) or status in (404, 410):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._shown), False
        if isinstance(error, PermissionError) or status in (401, 403):
            return PermissionError(errno.EACCES, os.strerror(errno.EACCES), self._shown), False
        if isinstance(error, _RequestError):
            reason, is_transient = error.reason, error.is_transient
        elif isinstance(status, int):
            reason, is_transient = f"the server answered {status}", status in _TRANSIENT_STATUSES
        else:
            reason = f"the request failed ({type(error).__name__})"
            is_transient = not isinstance(error, ValueError | TypeError | NotImplementedError)
        tries = f", in each of {len(RETRY_SECONDS) + 1} tries" * is_transient
        return Error(f"{self._shown}: {reason}{tries}."), is_transient


class Http(FileSystem):
    """fsspec's session, but our own requests, since only a reply's headers say what it holds.

    fsspec would take a whole file for the range that it asked for, and not see the file change.
    """

    def is_folder(self) -> bool:
        """A page and a file look alike, so only an address that ends with / is a folder."""
        return False

    def _opened(self) -> tuple[Any, str]:
        import_extra("aiohttp", EXTRA)
        fsspec = import_extra("fsspec", EXTRA)
        # A signed address must go exactly as it was given.
        url = quote(self._url, safe="%/:=&?~+!$,;'@()*[]")
        return fsspec.filesystem(url.partition(":")[0], encoded=True), url

    def _head(self) -> Head:
        return self._range(0, HEAD_BYTES)

    def _range(self, start: int, stop: int) -> Head:
        system, url = self._opened()
        found: Head = import_extra("fsspec.asyn", EXTRA).sync(
            system.loop, _get, system, url, start, stop
        )
        return found

    def _entries(self) -> dict[str, bool]:
        """The links of an index page that lead straight into the folder."""
        system, url = self._opened()
        # fsspec joins each link to the end of the address, and so after any query string.
        links = (link.removeprefix(url.rstrip("/")) for link in system.ls(url, detail=False))
        names = (re.fullmatch(r"/?([^/?#:]+)(/?)", link) for link in links)
        return {name[1]: bool(name[2]) for name in names if name and name[1] not in (".", "..")}


async def _get(system: Any, url: str, start: int, stop: int) -> Head:
    aiohttp, session = import_extra("aiohttp", EXTRA), await system.set_session()
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    options = {"timeout": timeout, **system.kwargs}
    own = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    options["headers"] = {**options.get("headers", {}), **own}
    async with session.get(system.encode_url(url), **options) as reply:
        if reply.status == 416:  # The file ends before `start`.
            return Head(0, "")
        reply.raise_for_status()
        size = _size_in(reply, start, stop)
        try:
            data = await reply.content.readexactly(min(stop, size) - start)
        except (EOFError, aiohttp.ClientPayloadError):
            raise _RequestError("the reply was cut short", is_transient=True) from None
        return Head(size, reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""), data)


def _size_in(reply: Any, start: int, stop: int) -> int:
    """The size of the whole file, if the reply holds the range that was asked for."""
    part = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if reply.headers.get("Content-Encoding", "identity") != "identity":
        raise _RequestError(
            "the server compresses it, so its parts cannot be read. Download it first"
        )
    if reply.status == 206 and part and int(part[1]) == start:
        return int(part[2])
    if reply.status == 200 and not start and (reply.content_length or stop + 1) <= stop:
        return int(reply.content_length)
    raise _RequestError("the server does not send ranges of bytes. Download the file first")
