"""Which of a model's layers are quantized, and whether loaders will take that choice."""

import collections
from collections.abc import Collection, Mapping

from narrowcast.advice import option
from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from narrowcast.errors import Error
from narrowcast.files.messages import counted, dimensions, listed
from narrowcast.files.read_options import ReadOptions, matches
from narrowcast.layout import Shape
from narrowcast.models import layers
from narrowcast.models.config import Config, dtype_in
from narrowcast.models.folders import Model
from narrowcast.models.presets import Preset

EXCLUDED = "excluded layers"
_MODEL_DTYPES = (BFLOAT16, FLOAT16, FLOAT32)


def model_dtype(model: Model) -> DType:
    """The type that the model computes in: its config's, or else that of most of its values."""
    if (declared := dtype_in(model.config)) in _MODEL_DTYPES and declared:
        return declared
    counts: collections.Counter[DType] = collections.Counter()
    for tensor in model.tensors.values():
        counts[tensor.dtype] += tensor.codes.size * tensor.is_plain
    return max(_MODEL_DTYPES, key=counts.__getitem__)


def select_layers(model: Model, reading: ReadOptions) -> tuple[list[str], dict[str, str]]:
    """The weights to quantize, and what kind of thing each other real matrix is."""
    kinds = {
        name: layers.why_not_linear(name, tensor.shape, model.config)
        for name, tensor in model.tensors.items()
        if tensor.is_worth_quantizing
    }
    linear = [name for name, kind in kinds.items() if kind is None]
    if not linear:
        others = ", ".join(sorted(set(map(str, kinds.values())))) or "vectors"
        raise Error(f"loaders quantize only linear layers, but it has only {others}.")
    for pattern in reading.include:
        if not any(matches(name, pattern) for name in linear):
            raise Error(
                f"{option('include', pattern)} matches no linear layer, such as {linear[0]!r}."
            )
    taken = dict.fromkeys(name for name in linear if name in model.picked)
    if not taken:
        raise Error(f"{option('exclude')} leaves no linear layer to quantize.")
    for fused in layers.fused_sets(linear):
        if len({name in taken for name in fused}) > 1:
            raise Error(
                f"vLLM runs {listed(fused)} as one layer. "
                f"Make {option('include')} or {option('exclude')} match all of them, or none."
            )
    layers.check_experts_are_whole(taken, [name for name in linear if name not in taken])
    left = {name: kind or EXCLUDED for name, kind in kinds.items() if name not in taken}
    return list(taken), left


def check_shapes(preset: Preset, shapes: Mapping[str, Shape]) -> None:
    """Loaders take no partial group. vLLM stacks the tiles of fused layers, so those are whole."""
    if preset.codes == "nvfp4" and any(map(layers.EXPERTS.match, shapes)):
        raise Error(
            f"transformers 5.27 would load experts in {preset.name} without their global scales, "
            f"and give wrong results. Give {option('to', 'mxfp4a16')} or {option('to', 'w4a16')}."
        )
    if not (group := preset.group):
        return
    sides = [(name, "inputs", shape[1]) for name, shape in shapes.items()]
    if preset.strategy == "block":
        stacked = (name for fused in layers.fused_sets(shapes) for name in fused[:-1])
        sides += [(name, "outputs", shapes[name][0]) for name in stacked]
    if not (misfits := [side for side in sides if side[2] % group]):
        return
    (name, axis, size), names = misfits[0], {name for name, _, _ in misfits}
    if fitting := preset.group_that_fits([size for _, _, size in sides]):
        way_out = f"Give {option('block', fitting)}, which fits every layer."
    else:
        way_out = f"Give {option('to', 'fp8_dynamic')} or {option('to', 'w8a8')}, which take any."
    if len(names) < len(shapes):
        way_out += f" Or leave such layers out with {option('exclude')}."
    others = f", and {counted(len(names) - 1, 'other layer')} will not fit" * (len(names) > 1)
    raise Error(
        f"loaders need the {axis} of a layer in {preset.name} to be a multiple of {group}, but "
        f"{name!r} ({dimensions(shapes[name])}) has {size:,}{others}.\n{way_out}"
    )


def ignore_list(config: Config, taken: Collection[str], left: Mapping[str, str]) -> list[str]:
    """Every layer that a loader might otherwise take for a quantized one, tied heads included."""
    quantized = {name.removesuffix(".weight") for name in taken}
    own = (name.removesuffix(".weight") for name in left if name.endswith(".weight"))
    names = [
        name for name in dict.fromkeys([*own, *layers.head_names(config)]) if name not in quantized
    ]
    # transformers renames some models' routers as it loads them.
    routers = ["gate", "router"] if "routers" in left.values() else []
    return [*names, *layers.patterns_for([*names, *routers], quantized)]
