"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args

from narrowcast.cli.parser import Argument, Option
from narrowcast.codec.rounding import ROUNDINGS

Returned = TypeVar("Returned")

Input = Annotated[
    str, Argument(metavar="IN", help="A file, a folder, or a quoted pattern of shards.")
]
Output = Annotated[str, Argument(metavar="OUT", help="Its suffix gives the format.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Rounding = Annotated[str | None, Option(metavar="RULE", help=f"One of {', '.join(ROUNDINGS)}.")]
Seed = Annotated[int | None, Option(metavar="N", help="The seed of the random numbers.")]
Normalize = Annotated[bool, Option("--normalize", help="First scale each row to length 1.")]
AllowUnderflow = Annotated[
    bool, Option("--allow-underflow", help="Go on even if most values round to zero.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")
]


def _text(flag: str, metavar: str, help: str, kind: Any = str) -> Any:
    return Annotated[kind | None, Option(flag, metavar=metavar, help=help)]


_READ_OPTIONS = {
    "from_": _text("--from", "TYPE", "The input's type, if the file does not name it."),
    "shape": _text("--shape", "SIZES", "The input's shape, as in -1,128."),
    "name": _text("--name", "NAME", "Read only this array. May be repeated.", list[str]),
    "include": _text("--include", "PATTERN", "Work only on tensors that match.", list[str]),
    "exclude": _text("--exclude", "PATTERN", "Leave tensors that match as they are.", list[str]),
    "rows": _text("--rows", "A:B", "Read only rows A up to B, counted from 0."),
    "salvage": Annotated[bool, Option("--salvage", help="Keep the whole rows of a cut file.")],
    "header": _text("--header", "N", "Text: the number of lines before the data.", int),
    "columns": _text("--columns", "A:B", "Text: read only columns A up to B."),
    "decimal": _text("--decimal", "MARK", "Text: the decimal mark, . or ,"),
    "delimiter": _text("--delimiter", "MARK", "Text: one of , ; | : tab space."),
}


def reads_files(command: Callable[..., Returned]) -> Callable[..., Returned]:
    """Give a command the reading options. It gets them as `reading`, a `ReadKeywords`."""
    own = [
        each for each in inspect.signature(command).parameters.values() if each.name != "reading"
    ]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if get_args(annotation)[0] is bool else None,
            annotation=annotation,
        )
        for name, annotation in _READ_OPTIONS.items()
    ]

    @functools.wraps(command)
    def with_options(**given: Any) -> Returned:
        reading = {name: given.pop(name) for name in _READ_OPTIONS}
        return command(**given, reading=reading)

    with_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return with_options
