"""`convert`: which tensors of a source are cast, to what, and which are copied as they are."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowcast import dtypes
from narrowcast.casting import Cast
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.commands import model_folders
from narrowcast.commands.steps.cast_step import CastStep
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.step import Copy, Step, copies_of
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import BINARY, FLOAT32, INT32, UINT32, DType
from narrowcast.errors import Error
from narrowcast.files.formats import FileName
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.files.writer import is_ground_truth, output_name, suits_suffix
from narrowcast.models.folders import Model


@dataclass(frozen=True, eq=False)
class Conversion:
    """The options of `convert` that say what happens to values."""

    to: object = None
    bias: Any = None
    scale: Any = None
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    nan: float | None = None
    seed: Seed = None
    normalize: bool = False
    allow_underflow: bool = False

    @property
    def is_computed(self) -> bool:
        return self.bias is not None or self.scale is not None

    @property
    def changes_values(self) -> bool:
        return self.is_computed or self.normalize

    def cast(self, dtype: DType, *, is_exact: bool) -> Cast:
        return Cast(
            dtype,
            bias=self.bias,
            scale=self.scale,
            rounding=self.rounding or "nearest_even",
            overflow=self.overflow or "raise",
            nan=self.nan,
            seed=self.seed,
            is_exact=is_exact,
            is_counted=True,
        )


def convert_source(
    source: Source, destination: PathLike, conversion: Conversion, run: Run
) -> Summary:
    path, asked = Path(destination), None if conversion.to is None else dtypes.dtype(conversion.to)
    if isinstance(source, Model) and model_folders.names_folder(destination):
        dtype = model_folders.folder_dtype(source, asked)
        return model_folders.into_folder(
            path, source, _steps(source, conversion, dtype), dtype, run
        )
    if str(destination).endswith(("/", os.sep)):
        raise Error(
            f"{destination} names a folder, but only a model folder, which has a config.json, "
            "converts to one. Name a file to write."
        )
    name = output_name(path)
    if is_ground_truth(name, source.picked):
        steps = _ground_truth_steps(source, conversion, name)
        return run.into_file(path, source, steps, "Converting")
    if not name.format.has_names:
        source = source.narrowed()
    if asked is None and name.dtype:
        (only,) = source.picked.values()
        is_kept = (
            only.dtype is BINARY and suits_suffix(BINARY, name) and not conversion.changes_values
        )
        asked = only.dtype if is_kept else name.dtype
    source, steps = model_folders.with_true_markers(source, _steps(source, conversion, asked))
    return run.into_file(path, source, steps, "Converting")


def save_source(source: Source, conversion: Conversion, run: Run) -> Summary:
    """Write arrays from memory. Unlike `convert`, this keeps scales unless the suffix forbids."""
    name = output_name(source.path)
    if (len(source.tensors) == 1 and name.dtype) or is_ground_truth(name, source.tensors):
        return convert_source(source, source.path, conversion, run)
    steps = {
        each: Copy(source.subject(each), tensor)
        if tensor.scaling or not tensor.dtype.is_float
        else _cast_step(source, each, conversion, tensor.dtype)
        for each, tensor in source.tensors.items()
    }
    return run.into_file(source.path, source, steps, "Saving")


def _steps(source: Source, conversion: Conversion, dtype: DType | None) -> dict[str, Step]:
    is_dequantizing = any(tensor.originals for tensor in source.picked.values())
    has_reals = any(each.is_real for each in source.picked.values())
    steps: dict[str, Step] = {}
    for name, tensor in source.tensors.items():
        # Ids and masks beside weights stay, as does what a quantized model needed in float32.
        is_spared = tensor.is_plain and (
            (has_reals and not tensor.dtype.is_float)
            or (is_dequantizing and tensor.dtype is FLOAT32)
        )
        is_carried = not tensor.is_plain and tensor.dtype is dtype and not conversion.changes_values
        if name not in source.picked or is_spared or is_carried:
            steps |= copies_of(source, name)
        else:
            steps[name] = _cast_step(
                source, name, conversion, dtype or _own_type(tensor, conversion)
            )
    return steps


def _own_type(tensor: StoredTensor, conversion: Conversion) -> DType:
    """The type to write when neither `--to` nor the suffix gives one."""
    if not tensor.is_plain:
        return tensor.real_dtype
    if conversion.changes_values and not tensor.dtype.is_float:
        raise Error(
            f"--bias, --scale and --normalize turn {tensor.dtype} into real values. Give --to."
        )
    return tensor.dtype


def _cast_step(source: Source, name: str, conversion: Conversion, dtype: DType) -> Step:
    tensor = source.picked[name]
    if tensor.dtype is dtype and not (
        dtype.is_float or tensor.scaling or conversion.changes_values
    ):
        return Copy(source.subject(name), tensor)
    is_asked = conversion.changes_values or conversion.rounding or tensor.scaling
    cast = conversion.cast(
        dtype, is_exact=not (is_asked or (tensor.dtype.is_float and dtype.is_float))
    )
    return CastStep(
        source.subject(name), tensor, conversion.normalize, conversion.allow_underflow, cast
    )


def _ground_truth_steps(source: Source, conversion: Conversion, name: FileName) -> dict[str, Step]:
    if conversion.to is not None or conversion.changes_values:
        raise Error(
            "Ground truth is always 32-bit ids and float32 distances, as they are. "
            "Leave out --to, --bias, --scale and --normalize."
        )
    types = {
        "neighbors": INT32 if source.picked["neighbors"].dtype is INT32 else name.dtype or UINT32,
        "distances": FLOAT32,
    }
    return {each: _cast_step(source, each, conversion, dtype) for each, dtype in types.items()}
