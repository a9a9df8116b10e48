"""Other programs' quantized checkpoints: which arrays are codes, and which are their scales.

Codes that are cast as if they were values give a model that loads and talks nonsense. So whatever
looks quantized and is not understood here is refused.
"""

from collections.abc import Mapping

from narrowcast.dtypes import DTYPES, E8M0, INT8, UINT8
from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.derived import TransposedArray
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import Config, block_sizes, unknown_scheme
from narrowcast.operand.form import Block, Scaling, grid_shape

Arrays = Mapping[str, StoredArray]

BLOCKS_SUFFIX = "_blocks"
# An array whose name ends like this gives away a scheme that we do not decode.
_TELLTALES = {
    "qweight": "GPTQ or AWQ",
    "weight_packed": "compressed-tensors with packed weights",
    "weight_g_idx": "compressed-tensors with reordered groups",
    "weight_scale_2": "ModelOpt NVFP4",
    "weight.absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "W_q": "HQQ",
    "weight._data": "Quanto",
    "scale_weight": "ComfyUI scaled FP8",
}
# The scales of a layer's inputs, outputs and attention cache mean nothing once it is dequantized.
_ACTIVATION_SCALES = (
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "activation_scale",
)
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale")
_WORDS_FOR_SCALES = ("scal", "offset", "zero")
_MX_BLOCK = 32


class UndecodableError(Error):
    """The arrays are sound, but not what real values they stand for."""


def with_scales(
    tensors: Mapping[str, StoredTensor], quantization: Config, *, is_whole: bool
) -> dict[str, StoredTensor]:
    """Give each array of codes its scales, which then are no longer tensors of their own.

    Unless the model `is_whole`, the config that lay beside the file may not be about it.
    """
    arrays = {name: each.codes for name, each in tensors.items() if each.is_plain}
    _check_no_telltale(arrays)
    found: dict[str, StoredTensor] = {}
    for name, tensor in tensors.items():
        if name in arrays and (blocks := _mxfp4(name, arrays)):
            found[name.removesuffix(BLOCKS_SUFFIX)] = blocks
        else:
            found.setdefault(
                name, (name in arrays and _scaled(name, arrays, quantization)) or tensor
            )
    used = {name for tensor in found.values() for name in tensor.originals}
    if (is_whole or used) and (scheme := unknown_scheme(quantization)):
        raise _unknown(scheme)
    gathered = {name: each for name, each in found.items() if each.originals or name not in used}
    _check_nothing_stray(gathered, is_quantized=bool(quantization or used))
    return gathered


def is_cache_scale(name: str) -> bool:
    return name.endswith(_CACHE_SCALES)


def _unknown(scheme: str) -> Error:
    return UndecodableError(
        f"it is quantized with {scheme}, which narrowcast cannot decode. "
        "It knows block FP8, plain FP8 and int8, and MXFP4."
    )


def _apart(name: str) -> Error:
    return UndecodableError(
        f"{name!r} is part of a quantized tensor, but its codes and scales are not both here. "
        "If the rest is in another shard, give the whole folder."
    )


def _check_no_telltale(arrays: Arrays) -> None:
    endings = tuple(f".{ending}" for ending in _TELLTALES)
    for name in (name for name in arrays if f".{name}".endswith(endings)):
        scheme = next(scheme for ending, scheme in _TELLTALES.items() if name.endswith(ending))
        raise _unknown(f"{scheme} (it has {name!r})")


def _check_nothing_stray(tensors: Mapping[str, StoredTensor], *, is_quantized: bool) -> None:
    """No codes may be left without their scales, and no scale of a decoded weight unapplied."""
    loose: dict[str, list[str]] = {}
    for name, tensor in tensors.items():
        layer, _, leaf = name.rpartition(".")
        if tensor.is_plain and any(word in leaf.lower() for word in _WORDS_FOR_SCALES):
            loose.setdefault(layer, []).append(name)
    for name, tensor in tensors.items():
        is_codes = _looks_like_codes(name, tensor)
        if not (is_codes or tensor.originals or (tensor.is_plain and tensor.dtype is INT8)):
            continue
        beside = [*loose.get(name.rpartition(".")[0], ()), *loose.get(name, ())]
        own = "" if is_codes else name.removesuffix("weight")
        for other in beside:
            if other != name and other.startswith(own) and not _is_about_activations(other):
                raise _unknown(f"{tensor.dtype} codes in {name!r} and {other!r} beside them")
        if is_codes and (is_quantized or set(beside) - {name}):
            raise _apart(name)
    for name in tensors:
        if name.endswith(("weight_scale_inv", "proj_blocks")):
            raise _apart(name)


def _looks_like_codes(name: str, tensor: StoredTensor) -> bool:
    """Integers under another name than a weight's may well be ids or a mask."""
    is_narrow = tensor.dtype.bits <= 8 if tensor.dtype.is_float else name.endswith("weight")
    return is_narrow and tensor.is_plain and len(tensor.shape) > 1


def _is_about_activations(name: str) -> bool:
    return name.endswith(_ACTIVATION_SCALES) or is_cache_scale(name)


def _scaled(name: str, arrays: Arrays, quantization: Config) -> StoredTensor | None:
    """Block FP8, or plain FP8 or int8. Despite its name, `scale_inv` multiplies too."""
    codes, zero_point = arrays[name], arrays.get(f"{name}_zero_point")
    scale_name = f"{name}_scale_inv" if f"{name}_scale_inv" in arrays else f"{name}_scale"
    # Unsigned bytes with no zero point are packed codes of some other scheme.
    is_codes = codes.dtype.bits == 8 and (codes.dtype.is_signed or zero_point)
    if not is_codes or (scale := arrays.get(scale_name)) is None:
        return None
    if scale.dtype is UINT8 and quantization.get("scale_fmt") == "ue8m0":
        scale = scale.seen_as(scale.shape, E8M0)
    if not scale.dtype.is_float or (zero_point and zero_point.size != scale.size):
        raise _unknown(f"{scale} scales{' and other zero points' * bool(zero_point)} for {name!r}")
    block = _block(codes, scale, quantization, is_tiled=scale_name.endswith("_inv"))
    if block is None:
        raise UndecodableError(
            f"{name!r} is {codes} with scales of {scale}. They are not one for each row, and fit "
            "no weight_block_size in a config.json beside the file."
        )
    grid = grid_shape(codes.shape, block)
    scaling = Scaling(block, scale, zero_point).map(lambda part: part.seen_as(grid, part.dtype))
    layer = name.removesuffix("weight") if name.endswith("weight") else f"{name}_"
    names = (name, scale_name, f"{name}_zero_point", *(layer + end for end in _ACTIVATION_SCALES))
    return StoredTensor(
        codes, scaling, originals={each: arrays[each] for each in names if each in arrays}
    )


def _block(
    codes: StoredArray, scale: StoredArray, quantization: Config, *, is_tiled: bool
) -> Block | None:
    """The block that config.json gives, or else whole axes. Never a ratio of shapes."""
    rank = len(codes.shape)
    for sides in block_sizes(quantization) if rank > 1 else ():
        block = (1,) * (rank - 2) + tuple(sides)
        if grid_shape(codes.shape, block) == scale.shape:
            return block
    if scale.size == 1:
        return (None,) * rank
    padded = scale.shape + (1,) * (rank - len(scale.shape))
    whole_axes = tuple(None if size == 1 else 1 for size in padded[:rank])
    return whole_axes if not is_tiled and grid_shape(codes.shape, whole_axes) == padded else None


def _mxfp4(name: str, arrays: Arrays) -> StoredTensor | None:
    """gpt-oss. Its unquantized model keeps each expert's matrix transposed."""
    scales_name = f"{name.removesuffix(BLOCKS_SUFFIX)}_scales"
    blocks, scales = arrays[name], arrays.get(scales_name)
    if not name.endswith(BLOCKS_SUFFIX) or scales is None or blocks.dtype is not UINT8:
        return None
    fits = scales.shape and blocks.shape == (*scales.shape, _MX_BLOCK // 2)
    if not fits or scales.dtype not in (UINT8, E8M0):
        raise _unknown(f"blocks of {blocks} in {name!r} and scales of {scales}")
    shape = (*scales.shape[:-1], scales.shape[-1] * _MX_BLOCK)
    codes = blocks.seen_as(shape, DTYPES["float4_e2m1fn"])
    scaling = Scaling((1,) * (len(shape) - 1) + (_MX_BLOCK,), scales.seen_as(scales.shape, E8M0))
    if len(shape) == 3:
        codes = TransposedArray.of(codes)
        scaling = Scaling((1, _MX_BLOCK, 1), TransposedArray.of(scaling.scale))
    return StoredTensor(codes, scaling, "mxfp4", originals={name: blocks, scales_name: scales})
