"""Other programs' quantized checkpoints: which arrays are codes, and which are their scales.

Codes that are cast as if they were values give a model that loads and talks nonsense. So whatever
looks quantized and is not understood here is refused.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from narrowcast.dtypes import DTYPES, E8M0, UINT8, DType
from narrowcast.elementwise.form import Block, Scaling, grid_shape
from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.derived import TransposedArray
from narrowcast.files.messages import about
from narrowcast.files.strict_json import is_list_of_counts
from narrowcast.files.tensors import StoredTensor

Config = Mapping[str, Any]

_QUANTIZATION = "quantization_config"
_KNOWN_METHODS = ("fp8", "fbgemm_fp8", "mxfp4", "compressed-tensors", "modelopt", "w8a8_int8")
_KNOWN_FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "dense")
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
_ACTIVATION_SCALES = ("input_scale", "input_zero_point", "output_scale", "activation_scale")
_CACHE_SCALES = (".k_scale", ".v_scale", ".kv_scale")
_MX_BLOCK = 32


class UnknownSchemeError(Error):
    def __init__(self, scheme: str) -> None:
        super().__init__(
            f"it is quantized with {scheme}, which narrowcast cannot decode. "
            "It knows block FP8, plain FP8 and int8, and MXFP4."
        )


def with_scales(
    tensors: Mapping[str, StoredTensor], config: Config, *, is_whole: bool
) -> dict[str, StoredTensor]:
    """Give each array of codes its scales, which then are no longer tensors of their own."""
    arrays = {name: each.codes for name, each in tensors.items() if each.scaling is None}
    quantization = quantization_of(config)
    _check_known(arrays, quantization if is_whole else {})
    found: dict[str, StoredTensor] = {}
    for name in tensors:
        if name.endswith("_blocks") and (tensor := _mxfp4(name.removesuffix("_blocks"), arrays)):
            found[name.removesuffix("_blocks")] = tensor
        elif name in arrays and (tensor := _scaled(name, arrays, quantization)):
            _check_known({}, quantization)
            found[name] = tensor
        else:
            found.setdefault(name, tensors[name])
    used = {name for tensor in found.values() for name in tensor.originals}
    gathered = {name: each for name, each in found.items() if each.originals or name not in used}
    _check_nothing_stray(gathered, quantization)
    return gathered


def is_cache_scale(name: str) -> bool:
    return name.endswith(_CACHE_SCALES)


def dtype_in(config: Config) -> DType | None:
    """The type that the model computes in."""
    return DTYPES.get(str(config.get("dtype") or config.get("torch_dtype")))


def updated(
    config: Config, dtype: DType | None, decoded: Collection[str], *, is_quantized: bool
) -> Config:
    """The config of the model in `dtype`, with the tensors `decoded` no longer quantized."""
    new = {
        key: updated(value, dtype, decoded, is_quantized=is_quantized)
        if _is_part(key, value)
        else value
        for key, value in config.items()
    }
    if dtype:
        new |= {key: dtype.name for key in ("dtype", "torch_dtype") if key in config}
    if not is_quantized:
        new.pop(_QUANTIZATION, None)
    elif decoded and isinstance(new.get(_QUANTIZATION), dict):
        new[_QUANTIZATION] = _ignoring(new[_QUANTIZATION], decoded)
    return new


def _is_part(key: str, value: object) -> bool:
    """Whether this is the config of a part of the model, such as its `text_config`."""
    return key.endswith("_config") and key != _QUANTIZATION and isinstance(value, dict)


def _ignoring(quantization: Config, names: Iterable[str]) -> Config:
    has_ignore = quantization.get("quant_method") in ("compressed-tensors", "modelopt")
    key = "ignore" if has_ignore else "modules_to_not_convert"
    layers = dict.fromkeys(name.rpartition(".")[0] for name in names)
    return {**quantization, key: [*(quantization.get(key) or ()), *layers]}


def quantization_of(config: Config) -> Config:
    for each in (config, *(value for key, value in config.items() if _is_part(key, value))):
        if isinstance(each.get(_QUANTIZATION), dict):
            return dict(each[_QUANTIZATION])
    return {}


def _check_known(arrays: Mapping[str, StoredArray], quantization: Config) -> None:
    method = quantization.get("quant_method")
    if quantization and method not in _KNOWN_METHODS:
        raise UnknownSchemeError(
            repr(method) if method else "a scheme that config.json does not name"
        )
    if method == "compressed-tensors" and quantization.get("format") not in _KNOWN_FORMATS:
        raise UnknownSchemeError(f"compressed-tensors in the format {quantization.get('format')!r}")
    if method == "modelopt" and quantization.get("quant_algo") != "FP8":
        raise UnknownSchemeError(f"ModelOpt {quantization.get('quant_algo')!r}")
    if quantization.get("transform_config"):
        raise UnknownSchemeError("rotated weights (transform_config)")
    for name in arrays:
        for ending, scheme in _TELLTALES.items():
            if f".{name}".endswith(f".{ending}"):
                raise UnknownSchemeError(f"{scheme} (it has {name!r})")


def _check_nothing_stray(tensors: Mapping[str, StoredTensor], quantization: Config) -> None:
    """Refuse codes that lack their scales, and scales that lack their codes."""
    for name, tensor in tensors.items():
        if tensor.scaling:
            continue
        layer = name.removesuffix("weight")
        siblings = (f"{layer}scales", f"{layer}scale", f"{name}_scale", f"{name}_scales")
        is_codes = not tensor.dtype.is_float or tensor.dtype.bits <= 8
        is_weight = name.endswith("weight") and len(tensor.shape) > 1 and is_codes
        if is_weight and (sibling := next(filter(tensors.__contains__, siblings), None)):
            raise UnknownSchemeError(f"{tensor.dtype} codes in {name!r} and scales in {sibling!r}")
        if (is_weight and quantization) or name.endswith("weight_scale_inv"):
            raise UnknownSchemeError(
                f"codes and scales that are not both here, as for {name!r}. If the rest is in "
                "another shard, give the whole folder; or else it is a scheme"
            )


def _scaled(
    name: str, arrays: Mapping[str, StoredArray], quantization: Config
) -> StoredTensor | None:
    """Block FP8, or plain FP8 or int8. Despite its name, `scale_inv` multiplies too."""
    codes = arrays[name]
    scale_name = next(
        (each for each in (f"{name}_scale_inv", f"{name}_scale") if each in arrays), None
    )
    # Unsigned bytes with no zero point are packed codes of some other scheme.
    is_packed = codes.dtype is UINT8 and f"{name}_zero_point" not in arrays
    if scale_name is None or codes.dtype.bits != 8 or is_packed:
        return None
    layer = name.removesuffix("weight")
    names = (name, scale_name, f"{name}_zero_point", *(layer + end for end in _ACTIVATION_SCALES))
    originals = {each: arrays[each] for each in names if each in arrays}
    scale, zero_point = arrays[scale_name], arrays.get(f"{name}_zero_point")
    if scale.dtype is UINT8 and quantization.get("scale_fmt") == "ue8m0":
        scale = scale.seen_as(scale.shape, E8M0)
    with about(f"the tensor {name!r}"):
        if not scale.dtype.is_float or (zero_point and zero_point.size != scale.size):
            raise UnknownSchemeError(f"scales of {scale} and zero points of {zero_point}")
        block = _block(codes, scale, quantization, is_tiled=scale_name.endswith("_inv"))
    grid = grid_shape(codes.shape, block)
    scaling = Scaling(block, scale, zero_point).map(lambda part: part.seen_as(grid, part.dtype))
    return StoredTensor(codes, scaling, originals=originals)


def _block(
    codes: StoredArray, scale: StoredArray, quantization: Config, *, is_tiled: bool
) -> Block:
    """The block that config.json gives, or the tensor, or a row. Never a ratio of shapes."""
    rank = len(codes.shape)
    if scale.size == 1 and not (is_tiled and quantization.get("weight_block_size")):
        return (None,) * rank
    for sides in _configured_blocks(quantization):
        block = (1,) * (rank - 2) + tuple(sides)
        if rank > 1 and grid_shape(codes.shape, block) == scale.shape:
            return block
    if not is_tiled and rank > 1 and scale.shape in (codes.shape[:-1], (*codes.shape[:-1], 1)):
        return (1,) * (rank - 1) + (None,)
    raise UnknownSchemeError(
        f"scales of {scale} for codes of {codes}. They fit no row, and no weight_block_size in a "
        "config.json beside the file, so it is a scheme"
    )


def _configured_blocks(quantization: Config) -> list[list[int]]:
    blocks = [quantization.get("weight_block_size")]
    groups = quantization.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        weights = group.get("weights") if isinstance(group, dict) else None
        if isinstance(weights, dict):
            blocks += [weights.get("block_structure"), [1, weights.get("group_size")]]
    return [
        each for each in blocks if each and is_list_of_counts(each) and len(each) == 2 and all(each)
    ]


def _mxfp4(name: str, arrays: Mapping[str, StoredArray]) -> StoredTensor | None:
    """gpt-oss. Its unquantized model keeps each expert's matrix transposed."""
    blocks = arrays.get(f"{name}_blocks")
    if blocks is None or blocks.dtype is not UINT8 or blocks.shape[-1:] != (_MX_BLOCK // 2,):
        return None
    scales = arrays.get(f"{name}_scales")
    if (
        scales is None
        or scales.dtype not in (UINT8, E8M0)
        or scales.shape != blocks.shape[:-1]
        or not scales.shape
    ):
        raise UnknownSchemeError(f"blocks of {blocks} in {name!r} and scales of {scales}, a scheme")
    originals = {f"{name}_blocks": blocks, f"{name}_scales": scales}
    shape = (*scales.shape[:-1], scales.shape[-1] * _MX_BLOCK)
    codes, scale = (
        blocks.seen_as(shape, DTYPES["float4_e2m1fn"]),
        scales.seen_as(scales.shape, E8M0),
    )
    block: Block = (1,) * (len(shape) - 1) + (_MX_BLOCK,)
    if len(shape) == 3:
        codes, scale, block = (
            TransposedArray.of(codes),
            TransposedArray.of(scale),
            (1, _MX_BLOCK, 1),
        )
    return StoredTensor(codes, Scaling(block, scale), "mxfp4", originals=originals)
