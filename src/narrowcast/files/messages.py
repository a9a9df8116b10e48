"""Wording that the messages about files share."""

import importlib
from collections.abc import Iterable
from typing import Any

from narrowcast.errors import Error
from narrowcast.layout import Shape


class Loss(str):
    """A note that says that part of the input was left out. Even `load` passes it on."""


class about:  # noqa: N801
    """Put `subject`, usually a path, at the front of any refusal that does not start with it.

    It is entered for every tensor and chunk, and a generator would take four times as long.
    """

    def __init__(self, subject: object) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Error):
            return
        # A subject may be a file and a tensor in it. A message that names the file has said enough.
        file = str(self._subject).partition(", '")[0]
        if not str(error).startswith((f"{file}:", f"{file} ", f"{file},")):
            error.args = (f"{self._subject}: {error}",)


def dimensions(shape: Shape) -> str:
    """
    >>> dimensions((1000, 128))
    '1,000 x 128'
    """
    return " x ".join(f"{size:,}" for size in shape) or "scalar"


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quote names that came from a file, so that nothing in them acts on a terminal."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable_size(nbytes: int) -> str:
    """
    >>> readable_size(512), readable_size(4_096_000_008)
    ('512 B', '4.10 GB')
    """
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if nbytes >= 10**power:
            return f"{nbytes / 10**power:.2f} {unit}"
    return f"{nbytes} B"


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or refuse with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise Error(f"This needs {package}: pip install 'narrowcast[{extra}]'") from error
