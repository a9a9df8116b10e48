"""`quantize` on files: a step for each tensor, which a `Run` then carries out chunk by chunk."""

import dataclasses
from pathlib import Path
from typing import Any, Unpack, get_args

from narrowcast.advice import command, option
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.commands.bases import Bases, open_bases
from narrowcast.commands.carrying import Carrying, opened_for
from narrowcast.commands.model_folders import (
    check_uncut,
    is_whole_model,
    names_folder,
    with_true_markers,
)
from narrowcast.commands.opening import open_source
from narrowcast.commands.steps import roles
from narrowcast.commands.steps.quantize_step import Quantization, QuantizeStep, with_importance
from narrowcast.commands.steps.rules import Metric, refuse_given
from narrowcast.commands.steps.run import read_options, running
from narrowcast.commands.steps.step import Step, copies_of, sharing_plans
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import BINARY, work_dtype
from narrowcast.errors import Error, check_choice
from narrowcast.files.column_slices import with_columns
from narrowcast.files.derived import RealArray
from narrowcast.files.formats import GGUF, FileName
from narrowcast.files.io.paths import as_path
from narrowcast.files.io.progress import Progress
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadKeywords, ReadOptions, parse_sizes
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.folders import Model, is_model
from narrowcast.models.presets import PRESETS, preset_named
from narrowcast.quantization import RECIPES, Mode, QuantizeOptions, ScaleRule, plan_quantizer
from narrowcast.quantization.centering import check_centerable
from narrowcast.tensor import Coding, Tensor
from narrowcast.tensor.scales import BlockLike


def quantize_file(
    source: PathLike,
    target: PathLike,
    to: object = None,
    *,
    axis: int | None = None,
    block: BlockLike | str = None,
    mode: Mode | None = None,
    percentile: float | None = None,
    scale: Any = None,
    zero_point: Any = None,
    like: PathLike | Tensor | None = None,
    rounding: Rounding = "nearest_even",
    scale_rule: ScaleRule | None = None,
    seed: Seed = None,
    search: bool | None = None,
    importance: Any = None,
    scale_dtype: object = None,
    normalize: bool = False,
    center: bool = False,
    metric: Metric | None = None,
    allow_underflow: bool = False,
    allow_clipping: bool = False,
    ids: PathLike | None = None,
    id_column: str | None = None,
    out_format: str | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[ReadKeywords],
) -> Summary:
    """Quantize a file or a model folder, store the scales with it, and return a summary.

    The codes are those that `quantize` would give. A model folder becomes a folder that loaders run
    if `to` is a scheme such as "w4a16", or a GGUF file if it is a mix such as "q4_k_m".

    `like` is a base's file or `Tensor`, whose scales, `columns`, `normalize` and mean are repeated.
    `importance` is one vector for all tensors, llama-imatrix's file, or a .safetensors with a
    vector under each weight's name. A weight that the file lacks is searched without weights, and
    reported.

    Scales for rows or blocks take one pass over the input, and those for columns or the whole
    tensor take two. `center` makes it two for either, and `percentile` adds several. A search
    adds up to four where over 32,768 values share a scale.
    """
    options = QuantizeOptions(
        dtype=to,
        axis=axis,
        block=_parsed(block) if isinstance(block, str) else block,
        mode=mode,
        percentile=percentile,
        scale=scale,
        zero_point=zero_point,
        rounding=rounding,
        scale_rule=scale_rule,
        seed=seed,
        search=search,
        importance=importance,
        scale_dtype=scale_dtype,
        center=center,
    )
    quantization = Quantization(options, normalize, metric, allow_underflow, allow_clipping)
    selection = read_options(reading, target, progress)
    if preset := preset_named(to):
        from narrowcast.commands.quantize_model import quantize_model

        refuse_given(f"{preset.name} finds its own scales", like=like is not None)
        refuse_given("No loader would add a mean back", center=center)
        refuse_given("A model is no table", ids=ids, id_column=id_column, out_format=out_format)
        with running(overwrite, cluster, progress) as run:
            model = open_source(source, selection)
            return quantize_model(model, target, preset, quantization, selection, run)
    if is_model(as_path(source)) and not out_format and names_folder(target):
        raise _needs_scheme(as_path(source))
    carrying = Carrying(Path(target), out_format, ids, id_column, overwrite)
    file = carrying.file
    quantization = _for_file(quantization, file, has_base=like is not None)
    with (
        running(overwrite, cluster, progress) as run,
        opened_for(carrying, source, selection) as opened,
    ):
        if file.format is GGUF and is_whole_model(opened):
            check_uncut(opened, selection)
            opened, steps = _plan_mix(opened, quantization, like)
        else:
            opened, steps = _plan(opened, selection, file, quantization, like)
        return run.into_file(Path(target), *with_true_markers(opened, steps), "Quantizing", file)


def _needs_scheme(folder: PathLike) -> Error:
    return Error(
        f"{folder} is a model folder, so {option('to')} must name a scheme that loaders know: "
        f"{', '.join(PRESETS)}. Or write a .gguf, or give a single .safetensors file."
    )


def _for_file(quantization: Quantization, file: FileName, *, has_base: bool) -> Quantization:
    """Let the file's suffix give the type, and say whether an index will search it."""
    options, metric = quantization.options, quantization.metric
    if metric is not None:
        check_choice(option("metric"), metric, get_args(Metric))
    if file.format.has_room_for_scales:
        refuse_given(f"No search index reads a {file.suffix} file", metric=metric)
        metric = "none"
    if options.dtype is None and not has_base:
        options = options._replace(dtype=_suffix_type(file))
    return quantization._replace(options=options, metric=metric)


def _suffix_type(file: FileName) -> object:
    if file.format is GGUF:
        from narrowcast.models.gguf.mixes import MIXES

        raise Error(f"{option('to')} must be one of {', '.join(MIXES)}.")
    if file.dtype is None:
        recipes = ", ".join(RECIPES)
        raise Error(f"{option('to')} must give a type, such as int8, or a recipe: {recipes}.")
    if file.dtype.is_float and file.dtype.bits > 16:
        raise Error(f"{file.dtype} values need no scales. Use {command('convert')}.")
    return file.dtype


def _parsed(block: str) -> BlockLike:
    sides = parse_sizes(option("block"), block)
    return sides[0] if len(sides) == 1 else sides


def _plan(
    source: Source,
    reading: ReadOptions,
    file: FileName,
    quantization: Quantization,
    like: PathLike | Tensor | None,
) -> tuple[Source, dict[str, Step]]:
    if isinstance(source, Model):
        raise _needs_scheme(source.path)
    if not file.format.has_names:
        source = source.narrowed()
    bases = like if like is None or isinstance(like, Tensor) else open_bases(like)
    if isinstance(bases, Bases):
        source = source.also_reading(*bases.paths)
    made: dict[str, QuantizeStep] = {}
    source, each_own = with_importance(source, _taken(source, reading), quantization)
    plan = sharing_plans(_step)
    for name, own in each_own.items():
        tensor, subject = source.picked[name], source.subject(name)
        with about(subject):
            own = own if bases is None else _like(own, bases, name)
            made[name] = plan(subject, tensor, own)
    is_normalized = any(step.is_normalized for step in made.values())
    if any(step.tensor.shape[-1:] != source.picked[name].shape[-1:] for name, step in made.items()):
        reading = dataclasses.replace(reading, columns=slice(None))  # They were cut like the base.
    source = roles.without_stale_truth(source, reading, is_normalized)
    _share_scales(made)
    if not any(step.is_given and step.spec.scaling for step in made.values()):
        refuse_given("No scales are given here", allow_clipping=quantization.allow_clipping)
    steps: dict[str, Step] = {}
    for name in source.tensors:
        steps |= {name: made[name]} if name in made else copies_of(source, name)
    return source, steps


def _plan_mix(
    source: Source, quantization: Quantization, like: object
) -> tuple[Source, dict[str, Step]]:
    """A model for llama.cpp, in which `to` names a mix that gives each matrix its type."""
    from narrowcast.commands import gguf_models

    options = quantization.options
    refuse_given(
        "A mix for llama.cpp finds its own scales, for the weights as they are",
        like=like,
        normalize=quantization.normalize,
        center=options.center,
        allow_clipping=quantization.allow_clipping,
    )
    has_importance = options.importance is not None
    source, types = gguf_models.in_mix(source, options.dtype, has_importance=has_importance)
    source, each_own = with_importance(source, list(types), quantization)
    steps: dict[str, Step] = {}
    for name, tensor in source.tensors.items():
        subject, dtype = source.subject(name), types.get(name, tensor.dtype.name)
        if dtype == tensor.dtype.name:
            steps |= copies_of(source, name)
        elif dtype == "float16":
            steps[name] = gguf_models.float16_step(subject, tensor, quantization.allow_underflow)
        else:
            own = each_own[name]._replace(options=each_own[name].options._replace(dtype=dtype))
            with about(subject):
                steps[name] = _step(subject, tensor, own)
    return source, steps


def _taken(source: Source, reading: ReadOptions) -> list[str]:
    """Among several tensors, biases and norms too are left alone unless they are asked for."""

    def is_taken(name: str, role: roles.Role) -> bool:
        is_asked = len(source.tensors) == 1 or name in reading.names or bool(reading.include)
        is_suited = is_asked or len(source.picked[name].shape) > 1
        return name in reading.include or (role.has_values and is_suited)

    taken = [name for name, role in roles.roles_of(source, reading).items() if is_taken(name, role)]
    if not taken:
        raise roles.no_values_error(source)
    return taken


def _step(subject: str, tensor: StoredTensor, quantization: Quantization) -> QuantizeStep:
    if base := quantization.options.like:
        tensor = _as_rows_of(base, _cut_like(base, tensor))
    is_centered = quantization.options.centers()
    is_widened = quantization.normalize or is_centered
    real = work_dtype(tensor.real_dtype) if is_widened else tensor.real_dtype
    quantizer = plan_quantizer(quantization.options, tensor.shape, real, is_counted=True)
    codes = quantizer.recipe.codes
    if is_centered and not base:
        check_centerable(tensor.shape, codes)
    if codes is BINARY:
        refuse_given(
            "Binary codes are signs, searched by Hamming distance",
            metric=None if quantization.metric == "none" else quantization.metric,
            allow_underflow=quantization.allow_underflow,
        )
    elif codes.is_float and codes.bits == 16 and quantization.metric != "none":
        raise Error(
            f"its values would be stretched to {codes.max:g}, and an index would read them so.\n"
            f"To store them in {codes} as they are, use {command('convert')}."
        )
    flags = quantization.normalize, quantization.allow_underflow
    step = QuantizeStep(
        subject, tensor, *flags, quantization, quantizer, center=base.center if base else None
    )
    step.check_searchable()
    return step


def _share_scales(steps: dict[str, QuantizeStep]) -> None:
    """Code queries like the base in the same file, or the distances between them would be wrong."""
    name = roles.base_of(steps)
    if name is None or not steps[name].has_scales_for_any_rows:
        return
    base = steps[name] = dataclasses.replace(steps[name], is_base=True)
    for other, step in steps.items():
        if other != name and step.tensor.shape[1:] == base.tensor.shape[1:]:
            steps[other] = dataclasses.replace(step, base_name=name)


def _like(quantization: Quantization, bases: Bases | Tensor, name: str) -> Quantization:
    """The options that repeat what was done to a base."""
    metric = quantization.metric
    if isinstance(bases, Tensor):
        coding, recipe = bases.coding, None
    else:
        base = bases.base_for(name)
        coding, recipe = base.coding(), base.recipe
        if not coding.preprocessing.is_normalized:
            refuse_given(f"{bases.path} was not normalized", normalize=quantization.normalize)
        if bases.is_for_index:
            metric = metric or "none"
    return quantization._replace(
        options=quantization.options._replace(like=coding),
        normalize=quantization.normalize or coding.preprocessing.is_normalized,
        metric=metric,
        recipe=recipe,
    )


def _cut_like(base: Coding, tensor: StoredTensor) -> StoredTensor:
    own, wanted = tensor.preprocessing.columns, base.preprocessing.columns
    if own and wanted and own[2] == wanted[2] and own != wanted:
        raise Error(
            f"its columns {own[0]}:{own[1]} are not the base's, {wanted[0]}:{wanted[1]}. "
            f"Leave out {option('columns')}."
        )
    columns = base.preprocessing.columns_of(tensor.shape)
    return with_columns(tensor, columns) if columns else tensor


def _as_rows_of(base: Coding, tensor: StoredTensor) -> StoredTensor:
    """One vector of the base's width is one row, and not a column of numbers."""
    if len(base.shape) != 2 or tensor.shape != base.shape[1:]:
        return tensor
    values = (
        RealArray(tensor.shape, tensor.real_dtype, tensor)
        if len(tensor.parts) > 1
        else tensor.codes
    )
    return StoredTensor(values.seen_as((1, *tensor.shape), values.dtype))
