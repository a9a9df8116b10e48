"""Wording that the messages about files share."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from typing import Any

from narrowcast.errors import Error
from narrowcast.layout import Shape


class Loss(str):
    """A note that says that part of the input was left out. Even `load` passes it on."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Put `subject`, usually a path, at the front of any refusal that does not start with it."""
    try:
        yield
    except Error as error:
        # A subject may be a file and a tensor in it. A message that names the file has said enough.
        file = str(subject).partition(", '")[0]
        if not str(error).startswith((f"{file}:", f"{file} ", f"{file},")):
            error.args = (f"{subject}: {error}",)
        raise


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
