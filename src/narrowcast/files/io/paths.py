"""A caller's name for an input as a path, which may be on another machine."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, cast

from narrowcast.errors import Error
from narrowcast.files.io.input import Input, InputFile

if TYPE_CHECKING:
    from narrowcast.files.io.remote_path import RemotePath

# `Path` turns :// into :/, so that is an address too. A pasted one may follow a space.
_SCHEME = re.compile(r"\s*(\w[\w+.-]+(?:::[\w+.-]+)*):/(/?)")


def as_path(given: str | os.PathLike[str]) -> Path:
    """An address becomes a `RemotePath`, which has the part of `Path` that reading needs."""
    if hasattr(given, "secret_url"):
        return cast(Path, given)
    text = os.fspath(given)
    if not (found := _scheme_of(text)):
        return Path(text)
    from narrowcast.files.io.remote_path import RemotePath

    scheme, rest = found[1].lower(), text[found.end() :]
    if scheme in ("file", "local"):  # As a local path it is safe from being overwritten.
        return Path(rest if found[2] else f"/{rest}")
    return cast(Path, RemotePath.parse(scheme, rest))


def as_remote(path: Path) -> "RemotePath | None":
    return None if isinstance(path, Path) else path


def input_at(path: Path) -> Input:
    if remote := as_remote(path):
        from narrowcast.files.io.remote_input import RemoteInput

        return RemoteInput(remote)
    return InputFile(path)


def check_local(given: str | os.PathLike[str], what: str = "An output") -> None:
    """The refusal does not repeat the address, which may hold a secret."""
    if found := _scheme_of(os.fspath(given)):
        raise Error(f"{what} must be on this machine, but is a {found[1]}:// address. Name a path.")


def _scheme_of(text: str) -> re.Match[str] | None:
    found = _SCHEME.match(text)
    return found if found and (found[2] or not Path(f"{found[1]}:").is_dir()) else None
