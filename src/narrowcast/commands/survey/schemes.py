"""The schemes in which a model folder can be written, each planned as `quantize` would plan it."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from narrowcast.block_types import stored_dtype
from narrowcast.commands import gguf_models
from narrowcast.dtypes import BFLOAT16, FLOAT16
from narrowcast.errors import Error
from narrowcast.files.tensors import StoredTensor
from narrowcast.models import selection
from narrowcast.models.folders import Model
from narrowcast.models.gguf.mixes import MIXES
from narrowcast.models.gguf.names import gguf_name
from narrowcast.models.gguf.translation import as_gguf
from narrowcast.models.presets import PRESETS, Preset
from narrowcast.quantization import QuantizeOptions, plan_quantizer


class SchemePlan(NamedTuple):
    to: str
    block: int | None
    """The group to ask for, if the scheme's own does not fit."""
    suffix: str
    """Of the output. A folder has none."""
    layers: Mapping[str, QuantizeOptions | None]
    """What becomes of each linear layer. None is for one that stays in floats."""
    layer_bytes: int
    nbytes: int
    preset: Preset | None = None


def folder_plans(model: Model, linear: Sequence[str]) -> Iterator[SchemePlan]:
    """The compressed-tensors schemes that fit every layer, each in its largest usual group."""
    dtype, shapes = selection.model_dtype(model), {n: model.tensors[n].shape for n in linear}
    others = (
        each.stored_bytes if each.is_plain else dtype.nbytes(each.codes.size)
        for name, each in model.tensors.items()
        if name not in shapes and name not in model.marker_arrays
    )
    kept = sum(others)
    for usual in PRESETS.values():
        groups = [usual.group, *(n for n in (64, 32, 16) if usual.takes_group)]
        presets = (usual._replace(group=group) for group in groups)
        if preset := next((each for each in presets if _fits(each, model, linear)), None):
            options = preset.options(BFLOAT16 if preset.is_recipe else dtype)
            size = _total_bytes([(model.tensors[name], options) for name in linear])
            block = preset.group if preset != usual else None
            layers = dict.fromkeys(linear, options)
            yield SchemePlan(preset.name, block, "", layers, size, size + kept, preset)


def _fits(preset: Preset, model: Model, linear: Sequence[str]) -> bool:
    try:
        selection.check_shapes(preset, {name: model.tensors[name].shape for name in linear})
    except Error:
        return False
    return True


def gguf_plans(model: Model, linear: Sequence[str]) -> list[SchemePlan]:
    """llama.cpp's mixes. It refuses a model that cannot become a GGUF file."""
    source, plans = as_gguf(model), []
    names = {name: gguf_name(name) or name for name in linear}
    for mix in MIXES:
        types = gguf_models.in_mix(source, mix, has_importance=False)[1]
        sizes = {
            name: stored_dtype(types.get(name, each.dtype.name)).nbytes(each.codes.size)
            for name, each in source.tensors.items()
        }
        chosen = {name: types.get(own, FLOAT16.name) for name, own in names.items()}
        layers = {
            n: None if to == FLOAT16.name else QuantizeOptions(to) for n, to in chosen.items()
        }
        size = sum(sizes.get(own, 0) for own in names.values())
        plans.append(SchemePlan(mix, None, ".gguf", layers, size, sum(sizes.values())))
    return plans


def _total_bytes(layers: Sequence[tuple[StoredTensor, QuantizeOptions]]) -> int:
    total = 0
    for (shape, dtype, options), count in collections.Counter(
        (tensor.shape, tensor.real_dtype, options) for tensor, options in layers
    ).items():
        form = plan_quantizer(options, shape, dtype).recipe.form(shape)
        points = form.scaling and form.scaling.zero_point  # A folder packs them as the codes.
        sizes = ((form if part is points else part).dtype.nbytes(part.size) for part in form.parts)
        total += count * sum(sizes)
    return total
