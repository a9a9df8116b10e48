"""`convert`: which tensors of a source are cast, to what, and which are copied as they are."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.casting import Cast
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.commands import model_folders
from narrowcast.commands.carrying import Carrying, opened_for
from narrowcast.commands.steps.cast_step import CastStep
from narrowcast.commands.steps.roles import (
    Role,
    copied_note,
    no_values_error,
    roles_of,
    without_stale_truth,
)
from narrowcast.commands.steps.rules import refuse_given
from narrowcast.commands.steps.run import Run, read_options, running
from narrowcast.commands.steps.step import Step, copies_of, sharing_plans
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import BINARY, FLOAT32, INT32, UINT32, DType
from narrowcast.errors import Error
from narrowcast.files.formats import GGUF, GROUND_TRUTH, TEXT, FileName
from narrowcast.files.io.progress import Progress
from narrowcast.files.read_options import ReadKeywords, ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.files.writer import is_ground_truth, output_name, suits_suffix
from narrowcast.models.folders import Model


@dataclass(frozen=True, eq=False)
class Conversion:
    """The options of `convert` and `save` that say what happens to values."""

    to: DType | None = None
    bias: Any = None
    scale: Any = None
    rounding: Rounding | None = None
    overflow: Overflow | None = None
    nan: float | None = None
    seed: Seed = None
    normalize: bool = False
    allow_underflow: bool = False
    is_saving: bool = False
    """`save` keeps codes under their scales where it can, and has no `scale` or `include`."""
    narrows_float32: bool = False
    """Whether even the float32 weights of a model in 16 bits take the new type."""

    @property
    def is_computed(self) -> bool:
        return self.bias is not None or self.scale is not None

    @property
    def changes_values(self) -> bool:
        return self.is_computed or self.normalize

    def cast(self, dtype: DType, is_exact: bool) -> Cast:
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


def convert(
    source: PathLike,
    target: PathLike,
    *,
    to: object = None,
    bias: Any = None,
    scale: Any = None,
    rounding: Rounding | None = None,
    overflow: Overflow | None = None,
    nan: float | None = None,
    seed: Seed = None,
    normalize: bool = False,
    allow_underflow: bool = False,
    ids: PathLike | None = None,
    id_column: str | None = None,
    out_format: str | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Summary:
    """Stream a file, shards or a model folder into another type or format, and return a summary.

    The keywords are the options of `narrowcast convert`, with `from_` for `--from`. `normalize`
    leaves a zero row at zero, and refuses a row with NaN or infinity. `cluster` is a Dask
    scheduler's address, or a `Client`. `progress` is called with a label, the work done and the
    total.
    """
    dtype = None if to is None else dtypes.dtype(to)
    conversion = Conversion(
        dtype, bias, scale, rounding, overflow, nan, seed, normalize, allow_underflow
    )
    options = read_options(reading, target, progress, wants_codes=conversion.is_computed)
    is_changed = bool(dtype or conversion.changes_values or nan is not None)
    carrying = Carrying(Path(target), out_format, ids, id_column, overwrite, is_changed)
    with (
        running(overwrite, cluster, progress) as run,
        opened_for(carrying, source, options) as opened,
    ):
        return _convert(opened, target, out_format, conversion, options, run)


def _convert(
    source: Source,
    destination: PathLike,
    out_format: str | None,
    conversion: Conversion,
    reading: ReadOptions,
    run: Run,
) -> Summary:
    path = Path(destination)
    if isinstance(source, Model) and not out_format and model_folders.names_folder(destination):
        model_folders.check_uncut(source, reading)
        dtype = model_folders.folder_dtype(source, conversion.to)
        model, steps = _plan(source, dataclasses.replace(conversion, to=dtype), reading)
        assert isinstance(model, Model)
        return model_folders.into_folder(path, model, steps, dtype, run)
    if str(destination).endswith(("/", os.sep)):
        raise Error(
            f"{destination} names a folder, but only a model folder, which has a config.json, "
            "converts to one. Name a file to write."
        )
    file = output_name(path, out_format, "out_format")
    if file.format is GGUF:
        model_folders.check_uncut(source, reading)
        source, conversion = _for_gguf(source, conversion)
    if not file.format.has_names and not is_ground_truth(file, source.picked):
        source = source.narrowed()
    source, steps = model_folders.with_true_markers(*plan_file(source, file, conversion, reading))
    return run.into_file(path, source, steps, "Converting", file)


def _for_gguf(source: Source, conversion: Conversion) -> tuple[Source, Conversion]:
    """ggml's types stay as they are unless asked, and a model is one that llama.cpp can run."""
    from narrowcast.commands import gguf_models

    if model_folders.is_whole_model(source):
        source, dtype = gguf_models.in_float_type(source, conversion.to)
        conversion = dataclasses.replace(conversion, to=dtype, narrows_float32=True)
    has_ggml_types = all(each.is_plain or each.dtype.is_block for each in source.picked.values())
    keeps_codes = has_ggml_types and not (conversion.to or conversion.changes_values)
    return source, dataclasses.replace(conversion, is_saving=keeps_codes)


def plan_file(
    source: Source, file: FileName, conversion: Conversion, reading: ReadOptions
) -> tuple[Source, dict[str, Step]]:
    """The steps that fill one file, whose suffix may name the type, and the source with notes."""
    is_ids_alone = list(source.picked) == ["neighbors"] and conversion.to is None
    if is_ground_truth(file, GROUND_TRUTH if is_ids_alone else source.picked):
        return source, _ground_truth_steps(source, file, conversion)
    if file.dtype and len(source.picked) == 1:
        (only,) = source.picked.values()
        keeps_bits = only.dtype is BINARY and not conversion.changes_values
        dtype = BINARY if keeps_bits and suits_suffix(BINARY, file) else file.dtype
        # A uint32 that int32 cannot hold would be read back as negative. The others are the same.
        if conversion.to is None or (conversion.to, dtype) == (UINT32, INT32):
            conversion = dataclasses.replace(conversion, to=dtype)
    elif (source.table or file.format.has_columns) and _has_only_bits(source):
        is_as_stored = not (conversion.to or conversion.changes_values)
        conversion = dataclasses.replace(conversion, is_saving=conversion.is_saving or is_as_stored)
    return _plan(source, conversion, reading)


def _has_only_bits(source: Source) -> bool:
    """Whether all its codes are binary. A database searches those as bits, and not as ±1."""
    return {each.dtype for each in source.tensors.values() if not each.is_plain} == {BINARY}


def _plan(
    source: Source, conversion: Conversion, reading: ReadOptions
) -> tuple[Source, dict[str, Step]]:
    roles = roles_of(source, reading)
    source = without_stale_truth(
        source, reading, conversion.normalize, conversion.bias, conversion.scale
    )
    taken = {name for name in source.picked if _takes_options(roles[name], conversion)}
    if not taken:
        if conversion.changes_values:
            raise no_values_error(source)
        # With no vectors or weights, the type can only be meant for the other floats, or the ids.
        taken = {name for name, each in source.picked.items() if each.is_real} or {*source.picked}
    plan = _planner(source, conversion)
    steps: dict[str, Step] = {}
    for name in source.tensors:
        dtype = _new_type(source.tensors[name], conversion) if name in taken else None
        steps |= _cast_steps(source, name, dtype, conversion, plan)
    _refuse_idle_options(source, steps, conversion, reading)
    spared = [name for name, each in source.picked.items() if name not in taken and each.is_real]
    if spared and (conversion.to or conversion.changes_values):
        source = source.noting(copied_note(spared))
    return source, steps


def _takes_options(role: Role, conversion: Conversion) -> bool:
    if role is Role.FLOAT32_WEIGHTS and not conversion.narrows_float32:
        is_narrowed = conversion.to is not None and not conversion.to.holds(FLOAT32)
        return conversion.changes_values or not is_narrowed
    return role.has_values


def _new_type(tensor: StoredTensor, conversion: Conversion) -> DType:
    if conversion.to:
        return conversion.to
    if not tensor.is_plain:
        return tensor.dtype if conversion.is_saving else tensor.real_dtype
    if conversion.changes_values and not tensor.dtype.is_float:
        raise Error(
            f"A bias, a scale or normalizing turns {tensor.dtype} into real values. "
            f"Name their type, as with {option('to', 'float32')}."
        )
    return tensor.dtype


def _cast_steps(
    source: Source,
    name: str,
    dtype: DType | None,
    conversion: Conversion,
    plan: Callable[[str, StoredTensor, DType], CastStep],
) -> dict[str, Step]:
    """A tensor's cast, or its copy. Plain floats are cast even to their own type, to count NaN."""
    tensor = source.tensors[name]
    # To ask for float32 is to ask for real values, even if the codes have that type too.
    is_decoded = dtype is FLOAT32 and not (tensor.is_plain or conversion.is_saving)
    is_same = tensor.dtype is dtype and not conversion.changes_values and not is_decoded
    if dtype is None or (is_same and not (tensor.is_plain and dtype.is_float)):
        return copies_of(source, name)
    return {name: plan(source.subject(name), tensor, dtype)}


def _planner(
    source: Source, conversion: Conversion
) -> Callable[[str, StoredTensor, DType], CastStep]:
    cast = functools.cache(conversion.cast)  # A model has thousands of tensors, and few types.

    @sharing_plans
    def plan(subject: str, tensor: StoredTensor, dtype: DType) -> CastStep:
        is_between_floats = dtype.is_float and (tensor.is_real or conversion.normalize)
        is_exact = not (is_between_floats or conversion.is_computed or conversion.rounding)
        takes_scale = tensor.is_plain and len(source.tensors) == 1 and not conversion.is_saving
        flags = conversion.normalize, conversion.allow_underflow
        return CastStep(subject, tensor, *flags, cast(dtype, is_exact), takes_scale)

    return plan


def _ground_truth_steps(source: Source, file: FileName, conversion: Conversion) -> dict[str, Step]:
    """Ids get the type in which they are read back, so that none returns with another sign."""
    given = {name: value for name, value in vars(conversion).items() if name != "is_saving"}
    refuse_given("Ground truth is always 32-bit ids and float32 distances, as they are", **given)
    types = {"neighbors": file.id_dtype, "distances": FLOAT32}
    steps: dict[str, Step] = {}
    for name in source.picked:
        steps |= _cast_steps(source, name, types[name], conversion, _planner(source, conversion))
    return steps


def _refuse_idle_options(
    source: Source, steps: Mapping[str, Step], conversion: Conversion, reading: ReadOptions
) -> None:
    casts = [step for step in steps.values() if isinstance(step, CastStep)]
    if conversion.rounding != "stochastic":
        refuse_given(f"Only {option('rounding', 'stochastic')} is random", seed=conversion.seed)
    if not any(step.may_round for step in casts):
        # Numbers in text are rounded as they are read.
        may_flush = (source.format is TEXT or bool(source.table)) and reading.dtype is not None
        refuse_given(
            "No value is rounded here",
            rounding=conversion.rounding,
            allow_underflow=conversion.allow_underflow and not may_flush,
        )
    if not any(step.may_overflow for step in casts):
        refuse_given("No value can overflow here", overflow=conversion.overflow)
    if not any(step.tensor.is_real and not step.is_normalized for step in casts):
        refuse_given("No NaN is converted here", nan=conversion.nan)
    is_changed = conversion.to or conversion.changes_values or conversion.nan is not None
    is_cut = (reading.rows, reading.columns, reading.shape) != (None, None, None)
    is_plain = all(each.is_plain for each in source.tensors.values())
    if len(source.picked) < len(source.tensors) and is_plain and not (is_changed or is_cut):
        refuse_given(
            f"Every tensor is copied here, and only {option('name')} drops any",
            include=reading.include or None,
            exclude=reading.exclude or None,
        )
