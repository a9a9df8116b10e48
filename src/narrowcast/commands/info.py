"""What a file holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from narrowcast.commands.steps.moments import Statistics, statistics
from narrowcast.drivers.threads import Driver
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.operand.form import Block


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
    statistics: Statistics | None


@dataclass(frozen=True)
class Info:
    path: str
    format: str
    tensors: Sequence[TensorInfo]
    metadata: Mapping[str, str]
    notes: Sequence[str]


def describe(source: Source, driver: Driver | None = None) -> Info:
    """With a `driver`, it also reads the values, for their statistics."""
    found = statistics(source.picked, driver) if driver else {}
    tensors = [_describe(name, tensor, found.get(name)) for name, tensor in source.picked.items()]
    return Info(str(source.path), source.format.title, tensors, source.metadata, source.notes)


def _describe(name: str, tensor: StoredTensor, found: Statistics | None) -> TensorInfo:
    scaling = tensor.scaling
    return TensorInfo(
        name,
        tensor.shape,
        tensor.dtype.name,
        tensor.spec.nbytes,
        scaling.block if scaling else None,
        bool(scaling and scaling.zero_point),
        tensor.recipe,
        tensor.is_normalized,
        found,
    )
