"""What a model's config.json says about its weights, and how to keep that true."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from narrowcast.dtypes import DTYPES, DType
from narrowcast.files.strict_json import is_list_of_counts

Config = Mapping[str, Any]

# Early releases of compressed-tensors used the second.
_QUANTIZATION, _COMPRESSION = "quantization_config", "compression_config"
_DTYPE_KEYS = ("dtype", "torch_dtype")
_KNOWN_METHODS = ("fp8", "fbgemm_fp8", "mxfp4", "compressed-tensors", "modelopt", "w8a8_int8")
_KNOWN_FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "dense")


def dtype_in(config: Config) -> DType | None:
    """The type that the model computes in."""
    names = (str(each.get(key)) for each in _with_parts(config) for key in _DTYPE_KEYS)
    return next(filter(None, map(DTYPES.get, names)), None)


def quantization_of(config: Config) -> Config:
    found = (each.get(_quantization_key(each)) for each in _with_parts(config))
    return next((each for each in found if isinstance(each, dict)), {})


def unknown_scheme(quantization: Config) -> str | None:
    """The name of the scheme, if it is one that we cannot decode."""
    method, format = quantization.get("quant_method"), quantization.get("format")
    if quantization and method not in _KNOWN_METHODS:
        return repr(method) if method else "a scheme that config.json does not name"
    if method == "compressed-tensors" and format not in _KNOWN_FORMATS:
        return f"compressed-tensors in the format {format!r}"
    if method == "modelopt" and quantization.get("quant_algo") != "FP8":
        return f"ModelOpt {quantization.get('quant_algo')!r}"
    return "rotated weights (transform_config)" if quantization.get("transform_config") else None


def block_sizes(quantization: Config) -> list[list[int]]:
    """Each pair of rows and columns that may share a scale."""
    blocks: list[Any] = [quantization.get("weight_block_size")]
    groups = quantization.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        weights = group.get("weights") if isinstance(group, dict) else None
        if isinstance(weights, dict):
            blocks += [weights.get("block_structure"), [1, weights.get("group_size")]]
    return [each for each in blocks if is_list_of_counts(each) and len(each) == 2 and all(each)]


def updated(
    config: Config, dtype: DType | None, decoded: Collection[str], *, is_quantized: bool
) -> Config:
    """The config of the model in `dtype`, with the tensors `decoded` no longer quantized."""
    new = dict(config)
    for key, part in _parts(config).items():
        new[key] = updated(part, dtype, decoded, is_quantized=is_quantized)
    if dtype:
        new |= {key: dtype.name for key in _DTYPE_KEYS if key in config}
    key = _quantization_key(config)
    if not is_quantized:
        new.pop(_QUANTIZATION, None)
        if quantization_of(config):
            new.pop(_COMPRESSION, None)
    elif decoded and isinstance(new.get(key), dict):
        new[key] = _ignoring(new[key], decoded)
    return new


def _quantization_key(config: Config) -> str:
    legacy = config.get(_COMPRESSION)
    is_legacy = isinstance(legacy, dict) and "quant_method" in legacy
    return _COMPRESSION if is_legacy and not config.get(_QUANTIZATION) else _QUANTIZATION


def _parts(config: Config) -> dict[str, Config]:
    """The configs of a model's parts, such as its `text_config`."""
    keys = (key for key in config if key.endswith("_config") and key != _QUANTIZATION)
    return {key: config[key] for key in keys if isinstance(config[key], dict)}


def _with_parts(config: Config) -> list[Config]:
    return [config, *_parts(config).values()]


def _ignoring(quantization: Config, names: Iterable[str]) -> Config:
    has_ignore = quantization.get("quant_method") in ("compressed-tensors", "modelopt")
    key = "ignore" if has_ignore else "modules_to_not_convert"
    layers = dict.fromkeys(name.rpartition(".")[0] for name in names)
    return {**quantization, key: [*(quantization.get(key) or ()), *layers]}
