"""Many files read as one: a folder or a pattern of shards, joined in numeric order."""

import dataclasses
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from narrowcast.dtypes import FLOAT32, FLOAT64
from narrowcast.errors import Error
from narrowcast.files import sidecar
from narrowcast.files.derived import JoinedArray, RealArray
from narrowcast.files.formats import FileName
from narrowcast.files.messages import counted, listed
from narrowcast.files.options import ReadOptions
from narrowcast.files.reader import Opened, open_file
from narrowcast.files.tensors import StoredTensor

_MOST_PRINTED = 100


def is_pattern(path: Path) -> bool:
    return any(mark in str(path) for mark in "*?[") and not path.exists()


def open_shards(path: Path, options: ReadOptions) -> Opened:
    paths, notes = _in_folder(path) if path.is_dir() else (_matching(path), [])
    paths.sort(key=numeric_order)
    each = dataclasses.replace(options, rows=None)
    shards = [open_file(shard, each) for shard in paths]
    is_flat = len({shard.parent for shard in paths}) == 1
    order = listed((shard.name if is_flat else str(shard) for shard in paths), _MOST_PRINTED)
    notes.append(f"Joined {counted(len(paths), 'shard')} in this order: {order}.")
    notes.extend(dict.fromkeys(note for shard in shards for note in shard.notes))
    files = [file for shard in shards for file in shard.paths]
    return dataclasses.replace(
        shards[0], tensors=_gather(shards, options), paths=files, notes=notes
    )


def numeric_order(path: Path) -> tuple[list[str | int], str]:
    """
    >>> [path.name for path in sorted(map(Path, ["part_10", "part_2"]), key=numeric_order)]
    ['part_2', 'part_10']
    """
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], str(path)


def merge(shards: Sequence[Opened]) -> dict[str, StoredTensor]:
    """The tensors of files that each hold different ones."""
    homes: dict[str, Opened] = {}
    for shard in shards:
        for name in shard.tensors:
            if homes.setdefault(name, shard) is not shard:
                raise Error(
                    f"shards must hold all the same arrays or all different ones, but {name!r} is "
                    f"in both {homes[name].paths[0]} and {shard.paths[0]}. Pick one with --name."
                )
    return {name: shard.tensors[name] for name, shard in homes.items()}


def _matching(pattern: Path) -> list[Path]:
    found = [Path(name) for name in glob.glob(str(pattern))]  # noqa: PTH207
    paths = [path for path in found if path.is_file() and not path.name.endswith(sidecar.SUFFIX)]
    if not paths:
        raise Error(f"{pattern}: no file matches this pattern.")
    return paths


def _in_folder(folder: Path) -> tuple[list[Path], list[str]]:
    entries = [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and not path.name.endswith(sidecar.SUFFIX)
    ]
    names = {path: FileName.by_suffix(path) for path in entries if not path.is_dir()}
    suffixes = sorted({name.suffix for name in names.values() if name})
    if not suffixes:
        raise Error(f"{folder} holds no file in a format that narrowcast reads.")
    if len(suffixes) > 1:
        raise Error(
            f"{folder} holds files of several kinds ({' '.join(suffixes)}). "
            f"Pick one kind with a quoted pattern, as in '{folder / '*'}{suffixes[0]}'."
        )
    others = sorted(path.name for path in entries if not names.get(path))
    notes = [f"Passed over {listed(others)} in {folder}."] if others else []
    return [path for path, name in names.items() if name], notes


def _gather(shards: Sequence[Opened], options: ReadOptions) -> dict[str, StoredTensor]:
    names = list(
        options.names if options.names and shards[0].format.has_names else shards[0].tensors
    )
    is_repeated = all(
        shard.tensors.keys() >= set(names) and (options.names or len(shard.tensors) == len(names))
        for shard in shards
    )
    if len(shards) == 1 or not is_repeated:
        return merge(shards)
    return {name: _join([shard.tensors[name] for shard in shards], shards) for name in names}


def _join(tensors: Sequence[StoredTensor], shards: Sequence[Opened]) -> StoredTensor:
    first = tensors[0]
    for tensor, shard in zip(tensors, shards, strict=True):
        if not tensor.shape or _kind_of_row(tensor) != _kind_of_row(first):
            raise Error(
                f"shards must have rows of one shape and type, but {shards[0].paths[0]} is "
                f"{first} and {shard.paths[0]} is {tensor}."
            )
    pieces = [tensor.codes for tensor in tensors]
    if any(
        _scales_of(tensor) is None or _scales_of(tensor) != _scales_of(first) for tensor in tensors
    ):
        # No one set of scales serves all the rows, so it is their real values that are joined.
        real = FLOAT64 if any(tensor.real_dtype is FLOAT64 for tensor in tensors) else FLOAT32
        pieces = [RealArray(tensor.shape, real, tensor) for tensor in tensors]
        first = StoredTensor(pieces[0])
    elif first.codes.matrix[1] * first.dtype.bits % 8:
        raise Error(f"rows can be joined only if each is whole bytes, but these are {first}.")
    shape = (sum(piece.shape[0] for piece in pieces), *first.shape[1:])
    return dataclasses.replace(first, codes=JoinedArray(shape, first.dtype, tuple(pieces)))


def _kind_of_row(tensor: StoredTensor) -> object:
    return tensor.shape[1:], tensor.dtype, tensor.scaling is None


def _scales_of(tensor: StoredTensor) -> object:
    """Something that is equal if scales are, or None if they vary by row."""
    if tensor.block and tensor.block[0]:
        return None
    parts = [(str(part), part.load().to_numpy().tobytes()) for part in tensor.parts[1:]]
    return tensor.block, parts
