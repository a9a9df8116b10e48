"""`save`: arrays in memory, written as `convert` writes those of a file."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from narrowcast.advice import renaming
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.rounding import Rounding
from narrowcast.commands.convert import Conversion, plan_file
from narrowcast.commands.loading import LazyArrays
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.summary import Summary
from narrowcast.drivers.threads import Driver
from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import UNNAMED
from narrowcast.files.derived import in_memory
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.files.writer import output_name
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.centered_tensor import CenteredTensor


def save(
    path: PathLike,
    array_or_mapping: Any,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: float | None = None,
    allow_underflow: bool = False,
) -> Summary:
    """Write an array, or a mapping of names to arrays, in the format that the suffix names.

    A suffix that names a type, such as .fbin, converts to it under the file rules.
    """
    path, arrays = Path(path), array_or_mapping
    named, file = arrays if isinstance(arrays, Mapping) else {UNNAMED: arrays}, output_name(path)
    if metadata and not file.format.has_metadata:
        raise Error(
            f"{path}: the {file.format.title} format has no room for metadata. "
            "Leave it out, or write .safetensors or .hdf5."
        )
    given = () if file.format.has_typed_metadata or not metadata else metadata.values()
    values = [each for each in given if type(each) is not int]  # HDF5's metadata has integers.
    if metadata is None:
        metadata = arrays.metadata if isinstance(arrays, LazyArrays) else {}
    for text in (*named, *metadata, *values):
        if not isinstance(text, str):
            raise Error(f"Names and metadata must be text, but one is {text!r}.")
    if stored_scales.KEY in metadata:
        raise Error(f"The metadata key {stored_scales.KEY!r} is reserved for scales. Use another.")
    tensors = {name: _stored(name, array) for name, array in named.items()}
    source = Source(
        path=path, format=file.format, tensors=tensors, picked=tensors, metadata=metadata
    )
    conversion = Conversion(
        rounding=rounding,
        overflow=overflow,
        nan=nan,
        allow_underflow=allow_underflow,
        is_saving=True,
    )
    with renaming(quantize="quantize", to="dtype"):
        source, steps = plan_file(source, file, conversion, ReadOptions())
        return Run(Driver(), overwrite).into_file(path, source, steps, "Saving")


def _stored(name: str, array: Any) -> StoredTensor:
    if isinstance(array, CenteredTensor):
        center = in_memory(as_operand(array.coding.center)).codes
        tensor = dataclasses.replace(in_memory(array.residual.operand), center=center)
    elif isinstance(array, Tensor) and array.dtype.is_block:
        tensor = StoredTensor(
            in_memory(as_operand(array.codes)).codes.seen_as(array.shape, array.dtype)
        )
    else:
        tensor = in_memory(as_operand(array, f"The array {name!r}"))
    is_tensor = isinstance(array, Tensor)
    return dataclasses.replace(tensor, preprocessing=array.preprocessing) if is_tensor else tensor
