"""Which tensors of two files belong together, for a comparison."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from narrowcast.commands.opening import open_source
from narrowcast.drivers.threads import Pass, Result
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.formats import FileName
from narrowcast.files.io.paths import as_path
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadOptions, matches
from narrowcast.files.reader import shared_among
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.models.folders import is_model
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.operand import Operand


class TensorPair(NamedTuple):
    actual: StoredTensor
    expected: StoredTensor

    def pass_of(self, work: Callable[[Operand, Operand, Chunk], Result]) -> Pass[Result]:
        bits = (width for side in self for width in (side.read_bits, side.dtype.bits))
        block = self.actual.block or self.expected.block
        chunks = Chunks.of(self.actual.shape, *bits, block=block)
        seek_points = min((side.codes.seek_points for side in self), key=len)
        return Pass(functools.partial(self._read_for, work), chunks, seek_points)

    def _read_for(
        self, work: Callable[[Operand, Operand, Chunk], Result], chunk: Chunk, scratch: Scratch
    ) -> Result:
        return work(self.actual.read(chunk, scratch), self.expected.read(chunk, scratch), chunk)


@dataclass(frozen=True)
class Pairing:
    actual: str
    expected: str
    """The two paths, as they were given."""
    pairs: Mapping[str, TensorPair]
    other_shapes: Mapping[str, tuple[Shape, Shape]]
    only_in_actual: Sequence[str]
    only_in_expected: Sequence[str]
    sources: Sequence[Source]
    notes: Sequence[str]

    @property
    def paths(self) -> list[Path]:
        return [path for source in self.sources for path in source.paths]


def pair_files(first_path: PathLike, second_path: PathLike, options: ReadOptions) -> Pairing:
    """Open both. Where one has no names, the other must hold one tensor, or have a usual one."""
    paths = as_path(first_path), as_path(second_path)
    sources, (actual, expected) = _open_both(paths, options), map(str, paths)
    if all(source.format.has_names or len(source.tensors) > 1 for source in sources):
        first, second = (source.picked for source in sources)
        if not (first or second):
            raise Error(f"Neither {actual} nor {expected} has an array to compare.")
    else:
        sources = [source.narrowed() for source in sources]
        names = [name for source in sources for name in source.picked if name != UNNAMED]
        first, second = ({(*names, UNNAMED)[0]: source.one()} for source in sources)
    pairs = {name: TensorPair(first[name], second[name]) for name in first if name in second}
    pairs = {name: _in_one_shape(pair, sources) for name, pair in pairs.items()}
    shapes = {name: (pair.actual.shape, pair.expected.shape) for name, pair in pairs.items()}
    other_shapes = {name: both for name, both in shapes.items() if both[0] != both[1]}
    as_codes = [name for name, pair in pairs.items() if _is_dump_of_codes(pair)]
    pairs |= {name: TensorPair(*(StoredTensor(x.codes) for x in pairs[name])) for name in as_codes}
    notes = list(dict.fromkeys(note for source in sources for note in source.notes))
    if as_codes:
        notes.append(f"Only one side has scales, so the codes are compared: {listed(as_codes, 3)}.")
    return Pairing(
        actual,
        expected,
        {name: pair for name, pair in pairs.items() if name not in other_shapes},
        other_shapes,
        [name for name in first if name not in second],
        [name for name in second if name not in first],
        sources,
        notes,
    )


def _is_dump_of_codes(pair: TensorPair) -> bool:
    """Whether one side has scales, and the other bare codes of its type, as a kernel dumps them."""
    dtype = pair.actual.dtype
    is_code = dtype is pair.expected.dtype and (dtype.is_integer or dtype.bits <= 8)
    return is_code and bool(pair.actual.scaling) != bool(pair.expected.scaling)


def _open_both(paths: Sequence[Path], options: ReadOptions) -> list[Source]:
    """`--from` is for a file that names no type, if there is one. A pattern may match in either."""
    names = [FileName.by_suffix(path) for path in paths]
    is_typed = [name is None or bool(name.dtype) or not name.format.takes_type for name in names]
    own = [
        each.without("dtype") if typed and not all(is_typed) else each
        for each, typed in zip(shared_among(paths, options), is_typed, strict=True)
    ]
    opener = functools.partial(open_source, like_folder=any(map(is_model, paths)))
    patterns = {*options.include, *options.exclude}
    if not patterns:
        return list(map(opener, paths, own))
    wholes = [
        opener(path, dataclasses.replace(each, include=(), exclude=(), rows=None))
        for path, each in zip(paths, own, strict=True)
    ]
    for pattern in patterns:
        if not any(matches(name, pattern) for whole in wholes for name in whole.tensors):
            raise Error(f"{pattern!r} matches no whole name in either file, as '*norm*' might.")
    return [_filtered(whole, each, opener) for whole, each in zip(wholes, own, strict=True)]


def _filtered(whole: Source, options: ReadOptions, opener: Callable[..., Source]) -> Source:
    names = [name for name in whole.tensors if options.picks(name) or not whole.format.has_names]
    if not names or options.rows is None:
        return dataclasses.replace(whole, picked={name: whole.tensors[name] for name in names})
    return opener(
        whole.path, dataclasses.replace(options, names=tuple(names), include=(), exclude=())
    )


def _in_one_shape(pair: TensorPair, sources: Sequence[Source]) -> TensorPair:
    """A format that knows only rows and columns cannot say what they were made from."""
    sides = list(pair)
    for own, other in ((0, 1), (1, 0)):
        tensor, wanted = sides[own], sides[other].codes
        is_flat = sources[own].format.is_table and tensor.shape == wanted.matrix
        if is_flat and len(tensor.parts) == 1:
            codes = tensor.codes.seen_as(wanted.shape, tensor.dtype)
            sides[own] = dataclasses.replace(tensor, codes=codes)
    return TensorPair(*sides)
