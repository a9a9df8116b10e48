"""Many files read as one: a folder or a pattern of shards, joined in numeric order."""

import dataclasses
import glob
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT64, UINT8, UINT64, work_dtype
from narrowcast.errors import Error
from narrowcast.files import dataset_folders, sidecar
from narrowcast.files.arrays import Spec
from narrowcast.files.columns.table import JoinedTable, possible_vectors
from narrowcast.files.derived import CastArray, JoinedArray, RealArray
from narrowcast.files.formats import TEXT, FileName
from narrowcast.files.io.paths import as_path, as_remote
from narrowcast.files.messages import Loss, counted, listed
from narrowcast.files.padded_bits import PaddedBits, padded
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor

_MOST_PRINTED = 100
_COPY_ENDING = re.compile(r"(\.crop_nb_\d+)?(\.gz)?$", re.IGNORECASE)
_NUMBERED = re.compile(
    r"(?P<stem>.*?)(?<!\d)(?P<number>\d+)(?P<of>[-_]of[-_])(?P<total>\d+)", re.ASCII
)


def are_many(path: Path) -> bool:
    """Whether `path` is a folder or a pattern."""
    is_pattern = any(mark in part for part in path.parts for mark in "*?[")
    return path.is_dir() or (is_pattern and not path.exists())


def find(path: Path, format: str | None = None) -> tuple[list[Path], list[str]]:
    """The shards of a folder or a pattern in their order, and notes that say which they are."""
    notes: list[str] = []
    if not (paths := dataset_folders.saved_dataset(path) or []):
        paths, notes = _in_folder(path, format) if path.is_dir() else (_matching(path), [])
        paths.sort(key=numeric_order)
    _check_no_copies(paths)
    is_flat = len({shard.parent for shard in paths}) == 1
    order = listed((shard.name if is_flat else str(shard) for shard in paths), _MOST_PRINTED)
    return paths, [*notes, f"Joined {counted(len(paths), 'shard')} in this order: {order}."]


def check_complete(paths: Sequence[Path], options: ReadOptions) -> list[str]:
    """Refuse shards named like "2-of-3" if their folder lacks one. A salvage gets notes instead."""
    members = {numbered_set(path): path for path in paths if numbered_set(path)}
    gaps = [gap for path in members.values() if (gap := _gap_beside(path))]
    if gaps and not options.salvage:
        raise Error(f"{gaps[0]}\nFetch them, or read the rest with {option('salvage', True)}.")
    return [Loss(gap) for gap in gaps]


def _gap_beside(path: Path) -> str | None:
    """Which shards of the set that `path` belongs to are not in its folder."""
    own = numbered_set(path)
    names = [each.name for each in path.parent.iterdir() if numbered_set(each) == own]
    found = [parts for parts in map(_NUMBERED.match, names) if parts]
    stem, digits, of, count = found[0].groups()
    numbers, total = {int(parts["number"]) for parts in found}, int(count)
    # Data sets count from 0 and models from 1. With neither end there, either may be missing.
    expected = range(total in numbers and 0 not in numbers, total + (0 not in numbers))
    lacking = list(itertools.islice((each for each in expected if each not in numbers), 8))
    if not lacking:
        return None
    shown = listed(f"{stem}{each:0{len(digits)}}{of}{count}" for each in lacking)
    doubt = "" if {0, total} & numbers else ", but for the first or the last of these"
    return f"{path.parent} has {len(numbers):,} of {total:,} shards. It lacks {shown}{doubt}."


def join(
    shards: Sequence[Source], partitions: Sequence[Mapping[str, Any]], options: ReadOptions
) -> Source:
    """The rows of shards that hold the same tensors, or the tensors of those that hold others."""
    full = [shard for shard in shards if not _is_empty_table(shard)] or shards
    tables = [shard.table for shard in full if shard.table]
    keys = [
        each
        for shard, each in zip(shards, partitions, strict=True)
        if any(shard is other for other in full)
    ]
    table = JoinedTable(tables, keys) if len(tables) == len(full) else None
    full = _without_uneven_columns(full, options) if table else full
    unread = {name: why for shard in full for name, why in shard.unread.items()}
    unread |= dict.fromkeys(keys[0] if table else (), "is in the names of folders")
    is_refused = any(name not in full[0].tensors and name in unread for name in options.names)
    tensors = {} if is_refused else _gather(full, options)
    return dataclasses.replace(
        full[0].holding(tensors),
        paths=[path for shard in shards for path in shard.paths],
        notes=list(dict.fromkeys(note for shard in full for note in shard.notes)),
        unread=unread,
        table=table,
    )


def _without_uneven_columns(shards: Sequence[Source], options: ReadOptions) -> list[Source]:
    """Ids or tags that differ in type or length from shard to shard are columns but no arrays."""
    vectors = (name for shard in shards for name in possible_vectors(shard.arrays))
    needed = set(options.names or filter(options.picks, vectors))
    uneven = {
        name: "differs from shard to shard in its type or length, or is missing from some"
        for name in dict.fromkeys(name for shard in shards for name in shard.tensors)
        if needed
        and name not in needed
        and len({name in each.tensors and _kind_of_row(each.tensors[name]) for each in shards}) > 1
    }
    return [
        dataclasses.replace(
            shard.holding({n: each for n, each in shard.tensors.items() if n not in uneven}),
            unread={**shard.unread, **uneven},
        )
        for shard in shards
    ]


def numbered_set(path: Path) -> tuple[object, ...] | None:
    """What the shards of one numbered set have in common. A hash may follow their numbers."""
    found, name = _NUMBERED.match(path.name), FileName.by_suffix(path)
    if not found or not _is_shard(path):
        return None
    return (path.parent, found["stem"], found["total"], name and name.suffix)


def _is_shard(path: Path) -> bool:
    return not path.name.endswith(sidecar.SUFFIX)


def _check_no_copies(paths: Sequence[Path]) -> None:
    originals: dict[str, Path] = {}
    for path in paths:
        if (other := originals.setdefault(_COPY_ENDING.sub("", str(path)), path)) != path:
            raise Error(
                f"{other} and {path} look like copies of one shard, whose rows would be joined "
                "twice. Move one away, or give a quoted pattern that matches only one."
            )


def _is_empty_table(shard: Source) -> bool:
    return shard.format.is_table and {each.shape[:1] for each in shard.tensors.values()} == {(0,)}


def numeric_order(path: Path) -> tuple[list[str | int], str]:
    """
    >>> [path.name for path in sorted(map(Path, ["part_10", "part_2"]), key=numeric_order)]
    ['part_2', 'part_10']
    """
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], str(path)


def _merge(shards: Sequence[Source]) -> dict[str, StoredTensor]:
    """The tensors of files that each hold different ones."""
    homes: dict[str, Source] = {}
    for shard in shards:
        for name in shard.tensors:
            if homes.setdefault(name, shard) is not shard:
                raise Error(
                    f"shards must hold all the same arrays or all different ones, but {name!r} is "
                    f"in both {homes[name].path} and {shard.path}. Pick one with {option('name')}."
                )
    return {name: shard.tensors[name] for name, shard in homes.items()}


def _matching(pattern: Path) -> list[Path]:
    remote = as_remote(pattern)
    found = map(as_path, remote.matches() if remote else glob.glob(str(pattern)))  # noqa: PTH207
    paths = [path for path in found if not path.is_dir() and _is_shard(path)]
    if not paths:
        raise Error(f"{pattern}: no file matches this pattern.")
    return paths


def _in_folder(folder: Path, format: str | None) -> tuple[list[Path], list[str]]:
    entries = list(filter(_is_shard, dataset_folders.entries_of(folder)))
    names = {path: FileName.by_suffix(path, format) for path in entries if not path.is_dir()}
    suffixes = sorted({name.suffix for name in names.values() if name})
    if not suffixes:
        raise Error(f"{folder} holds no file in a format that narrowcast reads.")
    if len(suffixes) > 1:
        raise Error(
            f"{folder} holds files of several kinds ({' '.join(suffixes)}). "
            f"Pick one kind with a quoted pattern, as in '{folder / '*'}{suffixes[0]}'."
        )
    dataset_folders.check_one_split(folder, list(names))
    others = sorted(path.name for path in entries if not names.get(path))
    notes: list[str] = [Loss(f"Passed over {listed(others)} in {folder}.")] if others else []
    return [path for path, name in names.items() if name], notes


def _gather(shards: Sequence[Source], options: ReadOptions) -> dict[str, StoredTensor]:
    names = list(
        options.names if options.names and shards[0].format.has_names else shards[0].tensors
    )
    odd = [
        shard
        for shard in shards
        if not shard.tensors.keys() >= set(names)
        or (not options.names and len(shard.tensors) != len(names))
    ]
    if len(shards) > 1 and odd and any(shard.format.is_table for shard in shards):
        raise Error(
            f"each shard of a table must have the columns of numbers {listed(names)}, but "
            f"{odd[0].path} has {listed(odd[0].tensors) or 'none'}.\n"
            f"Pick a column that all have with {option('name')}, or other shards by a pattern."
        )
    if len(shards) == 1 or odd:
        return _merge(shards)
    return {name: _join_rows([shard.tensors[name] for shard in shards], shards) for name in names}


def _in_one_type(tensors: Sequence[StoredTensor], shards: Sequence[Source]) -> list[StoredTensor]:
    """Each shard of text is parsed in the type that its numbers need. Cast all to the widest."""
    needed = {tensor.dtype for tensor in tensors}
    dtype = FLOAT64 if FLOAT64 in needed else UINT64
    is_text = all(shard.format is TEXT for shard in shards)
    if not is_text or len(needed) == 1 or not all(tensor.is_plain for tensor in tensors):
        return list(tensors)
    reason = f"other shards need {dtype}"
    return [
        StoredTensor(
            CastArray(each.shape, dtype, each.codes, f"{shard.path}: {reason}", is_exact=True)
        )
        for each, shard in zip(tensors, shards, strict=True)
    ]


def _join_rows(tensors: Sequence[StoredTensor], shards: Sequence[Source]) -> StoredTensor:
    tensors = _in_one_type(tensors, shards)
    first = tensors[0]
    for tensor, shard in zip(tensors, shards, strict=True):
        if not tensor.shape or _kind_of_row(tensor) != _kind_of_row(first):
            raise Error(
                f"shards must have rows of one shape and type, but {shards[0].path} is "
                f"{first} and {shard.path} is {tensor}."
            )
    pieces = [tensor.codes for tensor in tensors]
    scales = _scales_of(first)
    if scales is None or any(_scales_of(tensor) != scales for tensor in tensors[1:]):
        # No one set of scales serves all the rows, so it is their real values that are joined.
        real = work_dtype(*(tensor.real_dtype for tensor in tensors))
        pieces = [RealArray(tensor.shape, real, tensor) for tensor in tensors]
        first = StoredTensor(pieces[0])
    elif len(stored := [each.stored for each in pieces if isinstance(each, PaddedBits)]) == len(
        pieces
    ):
        bits = Spec((sum(piece.shape[0] for piece in pieces), *first.shape[1:]), first.dtype)
        joined = JoinedArray(padded(bits).shape, UINT8, tuple(stored))
        return dataclasses.replace(first, codes=PaddedBits(bits.shape, bits.dtype, joined))
    elif first.codes.matrix[1] * first.dtype.bits % 8:
        raise Error(f"rows can be joined only if each is whole bytes, but these are {first}.")
    shape = (sum(piece.shape[0] for piece in pieces), *first.shape[1:])
    return dataclasses.replace(first, codes=JoinedArray(shape, first.dtype, tuple(pieces)))


def _kind_of_row(tensor: StoredTensor) -> object:
    return tensor.shape[1:], tensor.dtype, tensor.scaling is None


def _scales_of(tensor: StoredTensor) -> object:
    """A key by which to compare two tensors' scales, or None if the scales vary by row."""
    if tensor.block and tensor.block[0]:
        return None
    if tensor.center and len(tensor.center.shape) == len(tensor.shape):
        return None
    parts = [(str(part), part.load().to_numpy().tobytes()) for part in tensor.parts[1:]]
    return tensor.block, parts
