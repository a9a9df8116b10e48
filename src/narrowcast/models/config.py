"""What a model's config.json says about its weights, and how to keep that true."""

from collections.abc import Callable, Mapping
from typing import Any

from narrowcast.dtypes import DTYPES, DType

Config = Mapping[str, Any]

_DTYPE_KEYS = ("dtype", "torch_dtype")


def dtype_in(config: Config) -> DType | None:
    """The type that the model computes in."""
    own = filter(None, (DTYPES.get(str(config.get(key))) for key in _DTYPE_KEYS))
    return next(own, None) or next(filter(None, map(dtype_in, _parts(config).values())), None)


def values_in(config: Config, key: str) -> list[Any]:
    """What the model and each of its parts give for `key`."""
    own = [config[key]] if key in config else []
    return own + [each for part in _parts(config).values() for each in values_in(part, key)]


def with_dtype(config: Config, dtype: DType) -> Config:
    parts = {key: with_dtype(part, dtype) for key, part in _parts(config).items()}
    return {**config, **parts, **{key: dtype.name for key in _DTYPE_KEYS if key in config}}


def quantizations_in(config: Config) -> list[Config]:
    """The quantization settings of the model and of each of its parts."""
    own = [config[key] for key in _quantization_keys(config) if config[key]]
    return own + [each for part in _parts(config).values() for each in quantizations_in(part)]


def with_quantizations(config: Config, change: Callable[[Config], Config | None]) -> Config:
    """The config with each of its quantization settings changed, or removed if None."""
    parts = {key: with_quantizations(part, change) for key, part in _parts(config).items()}
    changed = {key: config[key] and change(config[key]) for key in _quantization_keys(config)}
    merged = {**config, **parts, **changed}
    return {key: value for key, value in merged.items() if value or key not in changed}


def _quantization_keys(config: Config) -> list[str]:
    keys = ["quantization_config"]
    match config.get("compression_config"):
        case {"quant_method": _}:  # Early releases of compressed-tensors used this name.
            keys.append("compression_config")
    return [key for key in keys if key in config and isinstance(config[key], dict | None)]


def _parts(config: Config) -> dict[str, Config]:
    """The configs of a model's parts, such as its `text_config`."""
    keys = [key for key in config if key.endswith("_config") and isinstance(config[key], dict)]
    return {key: config[key] for key in keys if key not in _quantization_keys(config)}
