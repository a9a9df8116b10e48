"""`narrowcast info`."""

from typing import Annotated

from narrowcast.cli import options
from narrowcast.cli.parser import Argument, Option
from narrowcast.cli.printing import printable, progress_bar, say, say_json, say_table
from narrowcast.commands.info import Info, TensorInfo, describe
from narrowcast.commands.opening import open_source
from narrowcast.comparison.result import show
from narrowcast.drivers.threads import Driver
from narrowcast.files.messages import counted, dimensions, readable_size
from narrowcast.files.read_options import ReadKeywords, ReadOptions

_LONGEST_METADATA = 200
_FIGURES = ("min", "max", "mean", "std", "zeros", "nan", "inf")


@options.reads_files
def command(
    path: Annotated[str, Argument(metavar="FILE", help="Or a folder, or a quoted pattern.")],
    *,
    stats: Annotated[bool, Option(help="Read the values, for their range and counts.")] = False,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Show the shapes, types and scales in a file."""
    source = open_source(path, ReadOptions.of(**reading), allows_unknown_scheme=True)
    with progress_bar() as progress:
        info = describe(source, Driver(progress) if stats else None)
    if as_json:
        say_json(info)
    else:
        _say(info)


def _say(info: Info) -> None:
    size = readable_size(sum(each.nbytes for each in info.tensors))
    say(f"{printable(info.path)}: {info.format}, {counted(len(info.tensors), 'tensor')}, {size}")
    has_statistics = any(each.statistics for each in info.tensors)
    heading = ("name", "shape", "type", "scales", "size", *_FIGURES * has_statistics)
    say_table(heading, map(_row, info.tensors), left=4)
    for key, text in info.metadata.items():
        say(
            printable(f"{key}: {text[:_LONGEST_METADATA]}{'...' * (len(text) > _LONGEST_METADATA)}")
        )
    for note in info.notes:
        say(note)


def _row(tensor: TensorInfo) -> list[str]:
    figures = [getattr(tensor.statistics, name) for name in _FIGURES] if tensor.statistics else []
    return [
        *(tensor.name, dimensions(tensor.shape), tensor.dtype),
        *(_scales(tensor), readable_size(tensor.nbytes)),
        *("-" if figure is None else show(figure) for figure in figures),
    ]


def _scales(tensor: TensorInfo) -> str:
    words = [tensor.recipe, "normalized" * tensor.normalized]
    if tensor.block is not None:
        sides = " x ".join(str(side or "all") for side in tensor.block)
        shared = f"one for each {sides}" if any(tensor.block) else "one"
        words.insert(0, shared + " with zero point" * tensor.has_zero_point)
    return ", ".join(filter(None, words)) or "none"
