"""An address that fsspec can open. It prints without its user, password and query string."""

from __future__ import annotations

import errno
import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from narrowcast.errors import Error
from narrowcast.files.io.remote_requests import FileSystem, Head, Http

_HOST = re.compile(r"(\[[\w:.%]+\]|[^:]*)(:\d*)?")


@functools.total_ordering
@dataclass(frozen=True)
class RemotePath:
    """Files beside it or within it are asked for with the same secrets."""

    scheme: str
    host: str
    path: PurePosixPath
    login: str = field(repr=False, compare=False)
    query: str = field(repr=False, compare=False)
    is_folder: bool | None = field(default=None, compare=False)
    """None if the file system has to be asked."""

    @classmethod
    def parse(cls, scheme: str, rest: str) -> RemotePath:
        place, mark, query = rest.partition("?")
        authority, _, path = place.partition("/")
        login, at, host = authority.rpartition("@")
        if re.search(r"::[\w+.-]+:/", f"{scheme}:/{place}"):
            raise Error("narrowcast takes one address, and not a chain of them joined by ::.")
        if not _HOST.fullmatch(host):
            raise Error(
                f"The host and port of a {scheme}:// address cannot be read. "
                "In a password, write / as %2F and ? as %3F."
            )
        is_folder = True if place.endswith("/") else None
        return cls(scheme, host, PurePosixPath("/", path), login + at, mark + query, is_folder)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"

    __fspath__ = __str__

    def __lt__(self, other: RemotePath) -> bool:
        return str(self) < str(other)

    @property
    def secret_url(self) -> str:
        """For requests alone."""
        path = str(self.path).rstrip("/") + "/" * bool(self.is_folder)
        return f"{self.scheme}://{self.login}{self.host}{path}{self.query}"

    @property
    def requests(self) -> FileSystem:
        kind = Http if self.scheme in ("http", "https") else FileSystem
        return kind(self.secret_url, str(self))

    @functools.cached_property
    def head(self) -> Head:
        return self.requests.head()

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "stem", "suffix", "parts"):
            raise AttributeError(name)
        return getattr(self.path, name)

    def __truediv__(self, name: str) -> RemotePath:
        return replace(self, path=self.path / name, is_folder=None)

    @property
    def parent(self) -> RemotePath:
        return replace(self, path=self.path.parent, is_folder=True)

    def with_name(self, name: str) -> RemotePath:
        return self.parent / name

    def is_symlink(self) -> bool:
        return False

    def is_dir(self) -> bool:
        return self._is_listable if self.is_folder is None else self.is_folder

    def is_file(self) -> bool:
        return not self.is_dir() and self.exists()

    def exists(self) -> bool:
        return self.is_dir() or self.absence is None

    @functools.cached_property
    def absence(self) -> type[OSError] | None:
        """A bucket that cannot be listed answers "forbidden" for a file that is not there."""
        try:
            _ = self.head
        except (FileNotFoundError, PermissionError) as error:
            return type(error)
        return None

    @functools.cached_property
    def _is_listable(self) -> bool:
        return self.requests.is_folder()

    def iterdir(self) -> Iterator[RemotePath]:
        return iter(self._entries)

    @functools.cached_property
    def _entries(self) -> list[RemotePath]:
        if not self.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(self))
        found = self.requests.entries()
        return [replace(self / name, is_folder=found[name]) for name in sorted(found)]

    def glob(self, pattern: str) -> Iterator[RemotePath]:
        first, _, rest = pattern.partition("/")
        for entry in self.iterdir():
            is_hidden = entry.name.startswith(".") and not first.startswith(".")
            if fnmatch.fnmatchcase(entry.name, first) and not is_hidden:
                yield from (entry.glob(rest) if entry.is_dir() else ()) if rest else [entry]

    def matches(self) -> Iterator[RemotePath]:
        """What the address matches as a pattern. Only the folders with a wildcard are listed."""
        parts = self.path.parts
        plain = next(at for at, part in enumerate(parts) if re.search(r"[*[]", part))
        folder = replace(self, path=PurePosixPath(*parts[:plain]), is_folder=True)
        return folder.glob("/".join(parts[plain:]))
