"""What `convert` does for a model alone: its folder, and the markers of its quantization."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.step import Step
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.files.formats import FileName
from narrowcast.files.source import PathLike, Source
from narrowcast.models.config import dtype_in, quantization_of, updated
from narrowcast.models.folders import Model, writing_model
from narrowcast.models.schemes import is_cache_scale


def names_folder(destination: PathLike) -> bool:
    return str(destination).endswith(("/", os.sep)) or not FileName.by_suffix(Path(destination))


def folder_dtype(model: Model, asked: DType | None) -> DType | None:
    """The type of the new folder. Unasked, a quantized model takes the one it computes in."""
    is_quantized = any(tensor.originals for tensor in model.picked.values())
    dtype = asked or (dtype_in(model.config) if is_quantized else None)
    if dtype and (not dtype.is_float or dtype.bits < 16):
        raise Error(
            f"No loader would know a model folder in {dtype}. Use bfloat16, float16 or float32, "
            "or convert or quantize a single .safetensors file."
        )
    return dtype


def into_folder(
    path: Path, model: Model, steps: Mapping[str, Step], dtype: DType | None, run: Run
) -> Summary:
    source, steps = with_true_markers(model, steps)
    decoded = [name for name, step in steps.items() if step.action == "dequantized"]
    is_converted = any(step.action != "copied" for step in steps.values())
    config = updated(
        model.config,
        dtype if is_converted else None,
        decoded,
        is_quantized=_is_still_quantized(model, steps),
    )
    notes = model.other_files()[1]
    if quantization_of(model.config) and not quantization_of(config):
        notes.append("Removed the quantization settings from config.json.")
    opener = functools.partial(writing_model, path, model, config=config, overwrite=run.overwrite)
    return run.into(opener, path, source.noting(*notes), steps, "Converting")


def with_true_markers(source: Source, steps: Mapping[str, Step]) -> tuple[Source, dict[str, Step]]:
    """Drop whatever speaks of a quantization that `steps` undo."""
    is_dequantizing = any(tensor.originals for tensor in source.picked.values())
    if is_dequantizing and not _is_still_quantized(source, steps):
        return source, {name: step for name, step in steps.items() if not is_cache_scale(name)}
    return source, dict(steps)


def _is_still_quantized(source: Source, steps: Mapping[str, Step]) -> bool:
    return any(
        tensor.originals and (name not in steps or steps[name].action == "copied")
        for name, tensor in source.tensors.items()
    )
