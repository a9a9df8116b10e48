"""`quantize` on files: which tensors are quantized, how, and what a search index can then read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from narrowcast.commands.opening import open_source
from narrowcast.commands.steps.normalize import normalized_dtype
from narrowcast.commands.steps.quantize_step import QuantizeStep
from narrowcast.commands.steps.run import Run
from narrowcast.commands.steps.step import Step, copies_of
from narrowcast.commands.steps.summary import Summary
from narrowcast.errors import Error, check_choice
from narrowcast.files.messages import about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import PathLike, Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.files.writer import output_name
from narrowcast.models.folders import Model
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization import RECIPES, make_quantizer
from narrowcast.tensor import Tensor

Metric = Literal["l2", "dot", "ip", "cosine", "none"]


@dataclass(frozen=True)
class Quantization:
    to: object
    like: Tensor | PathLike | None
    normalize: bool
    metric: Metric | None
    allow_underflow: bool
    options: Mapping[str, Any]
    """The rest, which are those of `quantize` in memory."""


class Base(NamedTuple):
    """What `like` stands for."""

    tensor: Tensor | None = None
    recipe: str | None = None
    is_normalized: bool | None = None
    """None if no file says."""
    is_vector_file: bool = False


def quantize_source(
    source: Source, destination: Path, quantization: Quantization, run: Run, reading: ReadOptions
) -> Summary:
    if isinstance(source, Model):
        raise Error(
            f"{source.path} is a model folder, and no loader would know our scales in one. "
            "Give a single .safetensors file."
        )
    if quantization.metric is not None:
        check_choice("--metric", quantization.metric, get_args(Metric))
    if not output_name(destination).format.has_names:
        source = source.narrowed()
    like = quantization.like
    bases = like if like is None or isinstance(like, Tensor) else open_source(like, ReadOptions())
    steps: dict[str, Step] = {}
    for name in source.tensors:
        if _is_taken(source, name, reading):
            with about(source.subject(name)):
                steps[name] = _step(source, name, destination, quantization, _base_for(name, bases))
        else:
            steps |= copies_of(source, name)
    if not any(step.action == "quantized" for step in steps.values()):
        raise Error(f"{source.path} has no float tensor of rank 2 or more. Pick one with --name.")
    if isinstance(bases, Source):
        source = source.also_reading(*bases.paths)
    return run.into_file(destination, source, steps, "Quantizing")


def _is_taken(source: Source, name: str, reading: ReadOptions) -> bool:
    """Among several, biases, norms and ids are left alone unless they are asked for."""
    if name not in source.picked:
        return False
    tensor = source.picked[name]
    is_named = len(source.tensors) == 1 or name in reading.names or name in reading.include
    return is_named or (tensor.is_real if reading.include else tensor.is_worth_quantizing)


def _step(
    source: Source, name: str, destination: Path, quantization: Quantization, base: Base
) -> Step:
    tensor, file = source.picked[name], output_name(destination)
    to = file.dtype if quantization.to is None and base.tensor is None else quantization.to
    if to is None and base.tensor is None:
        raise Error(f"--to must give a type, such as int8, or a recipe: {', '.join(RECIPES)}.")
    if quantization.normalize and base.is_normalized is False:
        raise Error(
            f"--like repeats what was done to {quantization.like}, which was not normalized. "
            "Leave --normalize out, or first normalize these rows with convert."
        )
    is_normalized = quantization.normalize or bool(base.is_normalized)
    real = normalized_dtype(tensor) if is_normalized else tensor.real_dtype
    quantizer = make_quantizer(
        tensor.shape, real, to, like=base.tensor, **quantization.options, is_counted=True
    )
    named = str(to).strip().lower()
    recipe = base.recipe or (named if named in RECIPES else quantizer.recipe.method)
    # A base that is a vector file has answered for its scales already.
    is_exempt = file.format.has_room_for_scales or (base.is_vector_file and not quantization.metric)
    metric = "none" if is_exempt else quantization.metric
    step = QuantizeStep(
        source.subject(name),
        tensor,
        is_normalized,
        quantization.allow_underflow,
        quantizer,
        recipe,
        allows_zero_point=metric in ("l2", "none"),
    )
    if metric != "none" and step.spec.scaling and (count := step.spec.scaling.scale.size) > 1:
        raise Error(
            f"its codes would have {count:,} scales, but a search index reads the codes alone, and "
            "would find the wrong neighbors.\nUse one scale, or write .safetensors, or say "
            "--metric none if it will not be searched."
        )
    return step


def _base_for(name: str, bases: Source | Tensor | None) -> Base:
    if not isinstance(bases, Source):
        return Base(bases)
    scaled = {key: each for key, each in bases.tensors.items() if each.scaling or each.recipe}
    if name not in scaled and len(scaled) != 1:
        found = f"scales for {listed(scaled)}, but none for {name!r}" if scaled else "no scales"
        raise Error(f"--like must be a file that quantize wrote, but {bases.path} has {found}.")
    base = scaled.get(name) or next(iter(scaled.values()))
    return Base(
        _scales_only(base), base.recipe, base.is_normalized, not bases.format.has_room_for_scales
    )


def _scales_only(base: StoredTensor) -> Tensor:
    """A tensor with the shape and scales of `base`, whose codes are never read."""
    codes = Operand.empty(Form.dense(base.dtype, (), packs=True))
    scaling = base.scaling.map(lambda part: part.load()) if base.scaling else None
    return Tensor(codes.restrided(base.shape, (0,) * len(base.shape)).scaled(scaling))
