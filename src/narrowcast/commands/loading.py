"""`load` and `load_all`: the arrays of a file, mapped where its format allows."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from narrowcast.advice import renaming
from narrowcast.commands.opening import open_source
from narrowcast.files.messages import Loss
from narrowcast.files.read_options import LoadKeywords, ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.tensor import Tensor
from narrowcast.tensor.block_tensor import BlockTensor


def load(
    path: PathLike,
    name: str | None = None,
    *,
    dtype: object = None,
    **reading: Unpack[LoadKeywords],
) -> Any:
    """Read one array from a file. It is a `Tensor` if it is packed or has scales.

    The file is mapped read-only, unless it is text, a table, tiled, compressed or big-endian.
    `dtype` and `shape` say what the file itself does not. `path` may be a folder or a pattern of
    shards, whose rows are joined. It warns if it leaves out lines, rows or files.
    """
    with renaming(from_="dtype"):
        options = ReadOptions.of(from_=dtype, name=name, **reading)
        source = open_source(path, options, allows_unknown_scheme=True).narrowed()
        _warn_of_losses(source)
        (tensor,) = source.tensors.values()
        return _as_array(tensor)


def load_all(
    path: PathLike, *, dtype: object = None, **reading: Unpack[LoadKeywords]
) -> Mapping[str, Any]:
    """Every array of a file or a model folder, by name. Each is loaded when it is asked for."""
    with renaming(from_="dtype"):
        options = ReadOptions.of(from_=dtype, **reading)
        source = open_source(path, options, allows_unknown_scheme=True)
    _warn_of_losses(source)
    return LazyArrays(source)


class LazyArrays(Mapping[str, Any]):
    def __init__(self, source: Source) -> None:
        self._tensors = source.picked
        self.metadata = dict(source.metadata)

    def __getitem__(self, name: str) -> Any:
        with renaming(from_="dtype"):
            return _as_array(self._tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"{{{', '.join(f'{name!r}: <{each}>' for name, each in self._tensors.items())}}}"


def _as_array(tensor: StoredTensor) -> Any:
    if tensor.dtype.is_block:
        return BlockTensor(tensor.codes.load(), tensor.preprocessing)
    if tensor.center:
        return _as_array(tensor.residual).with_center(tensor.center_values)
    operand = tensor.load()
    if tensor.scaling or tensor.dtype.is_packed:
        return Tensor(operand, tensor.preprocessing)
    return operand.to_numpy().view(tensor.dtype.numpy)


def _warn_of_losses(source: Source) -> None:
    """`load` has no summary in which to say that it left something out."""
    for note in source.notes:
        if isinstance(note, Loss):
            warnings.warn(note, stacklevel=3)
