"""`info`: what a file holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

from narrowcast.commands.opening import open_source
from narrowcast.commands.tables import printable, table
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import Loss, counted, dimensions, readable_size
from narrowcast.files.metadata import plain
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.models.parameters import count_parameters, folded, holds_model
from narrowcast.operand.form import Block

if TYPE_CHECKING:
    from narrowcast.commands.row_statistics import RowStatistics
    from narrowcast.comparison.statistics import Statistics

_LONGEST_METADATA, _LONGEST_LIST = 200, 8
_FIGURES = ("min", "max", "mean", "std", "zeros", "nan", "inf")
_ROW_FIGURES = ("shortest", "longest", "mean length", "zero rows", "nan rows", "inf rows")


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: Shape
    dtype: str
    nbytes: int
    """With any scales."""
    block: Block | None
    """How many values share a scale along each axis, with None for all. None if unscaled."""
    has_zero_point: bool
    recipe: str | None
    normalized: bool
    centered: bool
    columns: tuple[int, int, int] | None
    """The start and the stop of those that were kept, and how many there were."""
    statistics: "Statistics | None"
    rows: "RowStatistics | None"
    """With `statistics`, for a matrix of vectors."""


@dataclass(frozen=True)
class Info:
    path: str
    format: str
    tensors: Sequence[TensorInfo]
    metadata: Mapping[str, Any]
    """Text, and in GGUF also numbers and lists."""
    notes: Sequence[str]
    parameters: int | None = None
    """A model's learned values, without its scales, masks and running statistics."""

    def __str__(self) -> str:
        size = readable_size(sum(each.nbytes for each in self.tensors))
        figures = _FIGURES if any(each.statistics for each in self.tensors) else ()
        heading = ("name", "shape", "type", "scales", "size", *figures)
        metadata = (printable(f"{key}: {_brief(value)}") for key, value in self.metadata.items())
        title = f"{self.path}: {self.format}, {counted(len(self.tensors), 'tensor')}, {size}"
        if self.parameters is not None:
            title += f", {counted(self.parameters, 'parameter')}"
        rows = table(heading, map(_row, self.tensors if figures else self._folded()), left=4)
        return "\n".join([printable(title), rows, *self._lengths(), *metadata, *self.notes])

    def _lengths(self) -> Iterator[str]:
        cells = [[each.name, *map(_cell, astuple(each.rows))] for each in self.tensors if each.rows]
        if cells:
            yield f"\n{table(('rows of', *_ROW_FIGURES), cells)}"

    def _folded(self) -> Iterator[TensorInfo]:
        """One row for the tensors that differ only in their layer's or expert's number."""
        kinds = {each.name: replace(each, name="") for each in self.tensors}
        for title, names in folded(kinds).items():
            yield replace(kinds[names[0]], name=title, nbytes=kinds[names[0]].nbytes * len(names))


def info(
    path: PathLike,
    *,
    stats: bool = False,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Info:
    """List the shapes, types and scales in a file or a model folder.

    `stats` reads the values, for their range, mean and deviation, the lengths of rows, and the
    counts of zeros, NaN and infinities. A model's repeated layers are folded into one row.
    """
    options = replace(ReadOptions.of(**reading), progress=progress)
    source = open_source(path, options, allows_unknown_scheme=True)
    found = _measured(source, options) if stats else {}
    tensors = [
        _describe(name, tensor, *found.get(name, (None, None)))
        for name, tensor in source.picked.items()
    ]
    metadata = {key: plain(value) for key, value in source.metadata.items()}
    # Where arrays are missing, or are codes in a scheme that we do not know, a count would mislead.
    is_counted = holds_model(source) and not any(isinstance(note, Loss) for note in source.notes)
    parameters = count_parameters(source) if is_counted else None
    return Info(str(source.path), source.format.title, tensors, metadata, source.notes, parameters)


def _measured(
    source: Source, options: ReadOptions
) -> Mapping[str, tuple["Statistics", "RowStatistics | None"]]:
    """Vectors get their rows' lengths too. A model's weights do only if they are named."""
    from narrowcast.commands.row_statistics import row_statistics
    from narrowcast.commands.steps.moments import statistics
    from narrowcast.commands.steps.roles import roles_of
    from narrowcast.drivers.threads import Driver

    driver, has_vectors = Driver(options.progress), options.names or not holds_model(source)
    vectors = {
        name: tensor
        for name, role in (roles_of(source, options) if has_vectors else {}).items()
        if role.has_values and len((tensor := source.picked[name]).shape) == 2 and tensor.codes.size
    }
    others = {name: each for name, each in source.picked.items() if name not in vectors}
    plain = {name: (each, None) for name, each in statistics(others, driver).items()}
    return {**plain, **row_statistics(vectors, driver)}


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > _LONGEST_LIST:
        return f"{len(value):,} items, from {_brief(value[:3])}"
    text = str(value)
    return text[:_LONGEST_METADATA] + "..." * (len(text) > _LONGEST_METADATA)


def _describe(
    name: str, tensor: StoredTensor, found: "Statistics | None", rows: "RowStatistics | None"
) -> TensorInfo:
    scaling = tensor.scaling
    return TensorInfo(
        name,
        tensor.shape,
        tensor.dtype.name,
        tensor.stored_bytes,
        tensor.block if scaling or tensor.dtype.is_block else None,
        bool(scaling and scaling.zero_point),
        tensor.recipe,
        tensor.preprocessing.is_normalized,
        bool(tensor.center),
        None if tensor.is_plain else tensor.preprocessing.columns,
        found,
        rows,
    )


def _row(tensor: TensorInfo) -> list[str]:
    figures = [getattr(tensor.statistics, name) for name in _FIGURES] if tensor.statistics else []
    return [
        *(tensor.name, dimensions(tensor.shape), tensor.dtype),
        *(_scales(tensor), readable_size(tensor.nbytes)),
        *map(_cell, figures),
    ]


def _cell(figure: float | None) -> str:
    from narrowcast.comparison.result import show  # Only statistics need that package.

    return "-" if figure is None else show(figure)


def _scales(tensor: TensorInfo) -> str:
    cut = tensor.columns and "columns {}:{} of {}".format(*tensor.columns)
    words = [tensor.recipe, cut, "normalized" * tensor.normalized, "centered" * tensor.centered]
    if tensor.block is not None:
        sides = " x ".join(str(side or "all") for side in tensor.block)
        shared = f"one for each {sides}" if any(tensor.block) else "one"
        words.insert(0, shared + " with zero point" * tensor.has_zero_point)
    return ", ".join(filter(None, words)) or "none"
