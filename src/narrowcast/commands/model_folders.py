"""What `convert` does for a model alone: its folder, and the markers of its quantization."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from narrowcast.advice import option
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.step import Step
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.files.formats import GGUF, FileName
from narrowcast.files.messages import listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.models.config import Config, dtype_in, with_dtype
from narrowcast.models.folders import CONFIG, Checkpoint, Model

if TYPE_CHECKING:  # Converting a vector file starts sooner without this.
    from narrowcast.models.markers import Remainder

Steps = Mapping[str, Step]

# A model's name has dots too, as in Qwen2.5-0.5B, model.v2 and model.bf16.
_FILE_SUFFIX = re.compile(r"\.(?!v\d+$|(bf|fp?|b?float)(16|32|64)$)([a-z][a-z0-9]*|7z)")


def is_whole_model(source: Source) -> bool:
    """Whether it says what its tensors are for, as a folder or a GGUF file can."""
    is_described = source.format is GGUF and "general.architecture" in source.metadata
    return is_described or isinstance(source, Model)


def check_uncut(source: Source, reading: ReadOptions) -> None:
    """For an output that keeps a model's settings, which state the shapes of its tensors."""
    if is_whole_model(source) and not reading.names:
        for name in ("rows", "columns"):
            if getattr(reading, name) is not None:
                raise Error(
                    f"{source.path} is a model, which would not load with its tensors cut. "
                    f"Leave out {option(name)}, or write .safetensors."
                )


def names_folder(destination: PathLike) -> bool:
    path = Path(destination)
    if str(destination).endswith(("/", os.sep)):
        return True
    name = FileName.by_suffix(path)
    if name and (name.format.backend.lay_out or name.format.is_exported):
        return False
    if name or (_FILE_SUFFIX.fullmatch(path.suffix.lower()) and not path.is_dir()):
        raise Error(
            f"{path} names a {path.suffix} file, which narrowcast cannot write. "
            "Name a .safetensors file, or end the name with / to write a folder."
        )
    return True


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


def check_all_is_read(model: Model) -> None:
    if model.unread:
        raise Error(
            f"{model.path}: {listed(model.unread)} cannot be read, so the new model would lack "
            f"that. To write it all the same, name that in {option('exclude')}."
        )


def into_folder(path: Path, model: Model, steps: Steps, dtype: DType | None, run: Run) -> Summary:
    from narrowcast.models.markers import declared
    from narrowcast.models.writing import NewFolder

    check_all_is_read(model)
    documents: dict[str, Config | None] = {CONFIG: model.config}
    headers = {name: shard.metadata for name, shard in model.shards.items()}
    if model.scheme:
        remainder = _remainder(model, steps, model.config)
        steps = _without_marker_arrays(model, steps, remainder)
        documents = remainder.true_files(model)
        headers = {name: remainder.true_header(header) for name, header in headers.items()}
        if not remainder.quantized and (places := list(declared(model))):
            model = model.noting(f"Removed the quantization settings of {', '.join(places)}.")
    if dtype and dtype is _main_dtype(steps):
        documents[CONFIG] = with_dtype(documents[CONFIG] or {}, dtype)
    folder = NewFolder(path, model, headers, documents)
    opener = functools.partial(folder.writing, overwrite=run.overwrite)
    return run.into(opener, path, model.noting(*folder.notes), steps, "Converting")


def with_true_markers(source: Source, steps: Steps) -> tuple[Source, dict[str, Step]]:
    """For one file: drop whatever speaks of a quantization that `steps` undo."""
    if not isinstance(source, Checkpoint) or not source.scheme:
        return source, dict(steps)
    remainder = _remainder(source, steps, {})
    true = dataclasses.replace(source, metadata=remainder.true_header(source.metadata))
    return true, _without_marker_arrays(source, steps, remainder)


def _remainder(source: Checkpoint, steps: Steps, config: Config) -> Remainder:
    from narrowcast.models.markers import Remainder

    assert source.scheme is not None
    quantized, matrices, is_changed = [], [], False
    for name, tensor in source.tensors.items():
        if tensor.originals and all(each in steps for each in tensor.originals):
            quantized.append(name)
        elif name in steps and tensor.is_real and len(tensor.shape) > 1:
            matrices.append(name)
            is_changed |= bool(tensor.originals)
    return Remainder(source.scheme, quantized, matrices if is_changed else [], config)


def _without_marker_arrays(
    source: Checkpoint, steps: Steps, remainder: Remainder
) -> dict[str, Step]:
    dropped = () if remainder.quantized else source.marker_arrays
    return {name: step for name, step in steps.items() if name not in dropped} or dict(steps)


def _main_dtype(steps: Steps) -> DType | None:
    """The type of most of the values that are not quantized, which is what config.json gives."""
    counts: collections.Counter[DType] = collections.Counter()
    for step in steps.values():
        codes = step.spec.codes
        if codes.dtype.is_float and codes.dtype.bits >= 16:
            counts[codes.dtype] += codes.size
    return max(counts, key=counts.__getitem__, default=None)
