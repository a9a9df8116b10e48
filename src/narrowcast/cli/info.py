"""`narrowcast info`."""

from typing import Annotated

from narrowcast.cli import options
from narrowcast.cli.parser import Argument
from narrowcast.cli.printing import printable, say, say_json, say_table
from narrowcast.files.messages import counted, dimensions, readable_size
from narrowcast.files.options import ReadKeywords, ReadOptions
from narrowcast.files.source import open_source
from narrowcast.streaming.info import Info, TensorInfo, describe

_LONGEST_METADATA = 200


@options.reads_files
def command(
    path: Annotated[str, Argument(metavar="FILE", help="Or a folder, or a quoted pattern.")],
    *,
    as_json: options.Json = False,
    reading: ReadKeywords,
) -> None:
    """Show the shapes, types and scales in a file."""
    source = open_source(path, ReadOptions.of(**reading), allows_unknown_scheme=True)
    info = describe(source)
    if as_json:
        say_json(info)
    else:
        _say(info)


def _say(info: Info) -> None:
    size = readable_size(sum(each.nbytes for each in info.tensors))
    say(f"{printable(info.path)}: {info.format}, {counted(len(info.tensors), 'tensor')}, {size}")
    rows = [
        (each.name, dimensions(each.shape), each.dtype, _scales(each), readable_size(each.nbytes))
        for each in info.tensors
    ]
    say_table(("name", "shape", "type", "scales", "size"), rows, left=4)
    for key, text in info.metadata.items():
        say(
            printable(f"{key}: {text[:_LONGEST_METADATA]}{'...' * (len(text) > _LONGEST_METADATA)}")
        )
    for note in info.notes:
        say(note)


def _scales(tensor: TensorInfo) -> str:
    words = [tensor.recipe, "normalized" * tensor.normalized]
    if tensor.block is not None:
        sides = " x ".join(str(side or "all") for side in tensor.block)
        shared = f"one for each {sides}" if any(tensor.block) else "one"
        words.insert(0, shared + " with zero point" * tensor.has_zero_point)
    return ", ".join(filter(None, words)) or "none"
