"""`quantize` from a model folder to a compressed-tensors one, which transformers and vLLM load."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from narrowcast.advice import option
from narrowcast.commands import model_folders
from narrowcast.commands.convert import Conversion
from narrowcast.commands.steps.cast_step import CastStep
from narrowcast.commands.steps.layer_step import LayerStep
from narrowcast.commands.steps.quantize_step import Quantization, with_importance
from narrowcast.commands.steps.rules import refuse_given
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.step import Step, copies_of
from narrowcast.commands.steps.summary import Summary
from narrowcast.dtypes import BFLOAT16, DType
from narrowcast.errors import Error
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.models import layers, selection
from narrowcast.models.compressed_layer import CompressedLayer
from narrowcast.models.config import Config, with_dtype
from narrowcast.models.folders import CONFIG, Model
from narrowcast.models.markers import Remainder
from narrowcast.models.presets import Preset
from narrowcast.models.writing import NewFolder
from narrowcast.quantization import QuantizeOptions, plan_quantizer

# transformers 5.27 refuses experts in the other schemes.
_EXPERTS_IN_TRANSFORMERS = ("fp8_dynamic", "w8a16", "w4a16", "mxfp4a16")


def quantize_model(
    model: Source,
    destination: PathLike,
    preset: Preset,
    quantization: Quantization,
    reading: ReadOptions,
    run: Run,
) -> Summary:
    if (
        not isinstance(model, Model)
        or not model.config
        or not model_folders.names_folder(destination)
    ):
        instead = "q4_k_m" if Path(destination).suffix.lower() == ".gguf" else preset.codes
        raise Error(
            f"{preset.name} makes a model folder from a model folder, which has a config.json. "
            f"For one file, give {option('to', instead)}."
        )
    _refuse_idle_options(preset, quantization, reading)
    model_folders.check_all_is_read(model)
    preset, dtype = _with_group(preset, quantization.options), selection.model_dtype(model)
    if preset.is_recipe and dtype is not BFLOAT16:
        reason = f"transformers decodes {preset.name} to no other"
        model = model.noting(f"The model's type is now bfloat16, and not {dtype}: {reason}.")
        dtype = BFLOAT16
    with about(model.path):
        taken, left = selection.select_layers(model, reading)
        selection.check_shapes(preset, {name: model.tensors[name].shape for name in taken})
    quantization = quantization._replace(
        options=_options(preset, quantization.options, dtype), metric="none"
    )
    model, each_own = with_importance(model, taken, quantization)
    made = _layer_steps(model, each_own)
    steps: dict[str, Step] = {}
    for name in (name for name in model.tensors if name not in model.marker_arrays):
        steps |= {name: made[name]} if name in made else _unquantized(model, name, dtype)
    stored = {name: CompressedLayer(preset, name, step.spec) for name, step in made.items()}
    ignore = selection.ignore_list(model.config, taken, left)
    folder = _new_folder(Path(destination), model, dtype, preset.settings(ignore), stored)
    model = model.noting(*_notes(preset, taken, left), *folder.notes)
    opener = functools.partial(folder.writing, overwrite=run.overwrite)
    summary = run.into(opener, folder.path, model, steps, "Quantizing")
    return replace(
        summary, bytes_after=folder.nbytes({name: each.spec for name, each in steps.items()})
    )


def _refuse_idle_options(preset: Preset, quantization: Quantization, reading: ReadOptions) -> None:
    reason = f"{preset.name} fixes how each layer is stored"
    quantization.options.refuse(
        reason, "axis", "mode", "percentile", "scale", "zero_point", "scale_dtype"
    )
    refuse_given(
        reason,
        normalize=quantization.normalize,
        metric=quantization.metric,
        allow_clipping=quantization.allow_clipping,
        name=reading.names or None,
        rows=reading.rows,
        columns=reading.columns,
        shape=reading.shape,
    )


def _with_group(preset: Preset, options: QuantizeOptions) -> Preset:
    if not preset.takes_group:
        options.refuse(f"{preset.name} fixes which values share a scale", "block")
    if (block := options.block) is None:
        return preset
    sides = list(block) if isinstance(block, tuple | list) else [block]
    group = sides[-1] if sides else None
    spelled_out = [group if preset.strategy == "block" else 1, group]
    # A group's codes must fill whole 32-bit words.
    if sides not in ([group], spelled_out) or not isinstance(group, int) or group < 8 or group % 8:
        raise Error(
            f"For {preset.name}, {option('block')} is one multiple of 8, such as 64, not {block}."
        )
    return preset._replace(group=group)


def _options(preset: Preset, given: QuantizeOptions, dtype: DType) -> QuantizeOptions:
    """To ask for a rounding or a rule is to go without the search."""
    has_rule = given.scale_rule is not None or given.rounding != "nearest_even"
    options = preset.options(dtype, given.searches(preset.bits == 4 and not has_rule))
    return options._replace(
        rounding=given.rounding,
        seed=given.seed,
        scale_rule=given.scale_rule or options.scale_rule,
        importance=given.importance,
    )


def _layer_steps(model: Model, taken: Mapping[str, Quantization]) -> dict[str, LayerStep]:
    fused = {name: tuple(names) for names in layers.fused_sets(taken) for name in names}
    steps = {}
    for name, quantization in taken.items():
        tensor, subject = model.tensors[name], model.subject(name)
        with about(subject):
            quantizer = plan_quantizer(
                quantization.options, tensor.shape, tensor.real_dtype, is_counted=True
            )
        flags = False, quantization.allow_underflow
        steps[name] = LayerStep(
            subject, tensor, *flags, quantization, quantizer, fused=fused.get(name, (name,))
        )
    return steps


def _unquantized(model: Model, name: str, dtype: DType) -> dict[str, Step]:
    """A folder has one scheme, so what another had quantized goes back to the model's type."""
    tensor = model.tensors[name]
    if tensor.is_plain:
        return copies_of(model, name)
    cast = Conversion().cast(dtype, is_exact=False)
    return {name: CastStep(model.subject(name), tensor, False, False, cast, takes_scale=False)}


def _new_folder(
    path: Path,
    model: Model,
    dtype: DType,
    settings: Config,
    stored: Mapping[str, CompressedLayer],
) -> NewFolder:
    """Every marker of an earlier scheme goes."""
    documents: dict[str, Config | None] = {CONFIG: model.config}
    headers = {name: shard.metadata for name, shard in model.shards.items()}
    if model.scheme:
        nothing = Remainder(model.scheme, [], [], model.config)
        documents = nothing.true_files(model)
        headers = {name: nothing.true_header(header) for name, header in headers.items()}
    config = dict(documents[CONFIG] or {})
    if not {"dtype", "torch_dtype"} & config.keys():  # A loader would take that of some scale.
        config["dtype"] = dtype.name
    documents[CONFIG] = {**with_dtype(config, dtype), "quantization_config": settings}
    return NewFolder(path, model, headers, documents, stored)


def _notes(preset: Preset, taken: Collection[str], left: Mapping[str, str]) -> list[str]:
    kinds: dict[str, list[str]] = {}
    for name, kind in left.items():
        kinds.setdefault(kind, []).append(name.removesuffix(".weight"))
    notes = [f"Left the {kind} unquantized: {listed(names, 2)}." for kind, names in kinds.items()]
    notes += preset.caveats
    if preset.name not in _EXPERTS_IN_TRANSFORMERS and any(map(layers.EXPERTS.match, taken)):
        notes.append(
            f"Run this with vLLM: transformers 5.27 cannot load experts in {preset.name}. "
            f"It reads them in {', '.join(_EXPERTS_IN_TRANSFORMERS)}."
        )
    excluded = kinds.get(selection.EXCLUDED, [])
    if preset.format != "float-quantized" and any(map(layers.EXPERTS.match, excluded)):
        notes.append("Run this with vLLM: transformers 5.27 takes unquantized experts only in FP8.")
    return notes
