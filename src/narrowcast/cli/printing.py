"""Everything that the commands print. Text from a file never acts on the terminal."""

import contextlib
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from narrowcast.commands.tables import printable
from narrowcast.errors import Error

# Work that is over sooner gets no progress bar, and does not pay for importing one.
_QUIET_SECONDS = 0.3


def say(text: object, *, to_error: bool = False) -> None:
    stream = sys.stderr if to_error else sys.stdout
    lines = "\n".join(printable(line.rstrip()) for line in str(text).split("\n"))
    encoding = stream.encoding or "utf-8"
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def complain(text: str) -> None:
    say(text, to_error=True)


def as_json(record: object) -> str:
    """Strict JSON, in which NaN and the infinities are the strings "nan", "inf" and "-inf"."""
    import json

    return json.dumps(_plain(record), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    from narrowcast.dtypes import DType  # It brings NumPy, which `--version` does without.

    if hasattr(value, "to_json"):
        value = value.to_json()
    elif dataclasses.is_dataclass(value) and not isinstance(value, DType):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number or value is None else str(value)


def explain(error: Exception) -> str:
    """A line or two for any failure."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    return (
        f"narrowcast failed, which is a bug: {type(error).__name__}: {error}\n"
        "Please report it, with the output under NARROWCAST_TRACEBACK=1."
    )


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """A `Progress` that draws on standard error, or None if that is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    started, shown = time.monotonic(), list[Any]()
    with contextlib.ExitStack() as stack:

        def show(label: str, done: int, total: int) -> None:
            if not shown and time.monotonic() - started > _QUIET_SECONDS:
                bar = stack.enter_context(_new_bar())
                shown.extend((bar, bar.add_task(label)))
            if shown:
                shown[0].update(shown[1], description=label, completed=done, total=total)

        yield show


def _new_bar() -> Any:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    return progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
