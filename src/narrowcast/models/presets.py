"""The compressed-tensors schemes that are written, under llm-compressor's names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from narrowcast.dtypes import DType
from narrowcast.models.config import Config
from narrowcast.quantization import QuantizeOptions

_E4M3 = "float8_e4m3fn"
_VLLM_GROUPS = {"group": (32, 64, 128), "block": (128,)}


class Preset(NamedTuple):
    name: str
    format: str
    codes: str
    """A type, or a recipe that fixes its own group and scales."""
    strategy: str
    group: int | None = None
    """The inputs that share a scale, and for the strategy `block` the outputs too."""
    is_symmetric: bool = True
    quantizes_activations: bool = False

    @property
    def bits(self) -> int:
        return 4 if self.codes in ("int4", "nvfp4", "mxfp4") else 8

    @property
    def is_recipe(self) -> bool:
        return self.codes in ("nvfp4", "mxfp4")

    @property
    def takes_group(self) -> bool:
        return self.group is not None and not self.is_recipe

    @property
    def caveats(self) -> list[str]:
        if self.takes_group and self.group not in _VLLM_GROUPS[self.strategy]:
            return [f"vLLM's usual kernels for {self.name} take no groups of {self.group}."]
        return []

    def options(self, model_dtype: DType, search: bool | None = None) -> QuantizeOptions:
        """What gives the same codes in memory. Loaders round scales to the model's type."""
        options = QuantizeOptions(self.codes, search=self.bits == 4 if search is None else search)
        if self.is_recipe:
            has_rule = self.codes == "mxfp4" and not options.search
            return options._replace(scale_rule="even" if has_rule else None)
        mode: Any = "symmetric" if self.is_symmetric else "asymmetric"
        options = options._replace(mode=mode, scale_dtype=model_dtype.name)
        if self.group is None:
            return options._replace(axis=0)
        return options._replace(block=(self.group,) * 2 if self.strategy == "block" else self.group)

    def group_that_fits(self, sizes: Sequence[int]) -> int | None:
        """The largest usual group, up to this one, that divides each of `sizes`."""
        common = math.gcd(*sizes)
        groups = (self.group, 128, 64, 32, 16) if self.takes_group else (self.group,)
        return next((n for n in groups if n and n <= (self.group or 0) and common % n == 0), None)

    def settings(self, ignore: Sequence[str]) -> Config:
        """config.json's `quantization_config`."""
        group = {
            "targets": ["Linear"],
            "format": self.format,
            "weights": self._weights,
            "input_activations": self._activations if self.quantizes_activations else None,
        }
        return {
            "quant_method": "compressed-tensors",
            "format": self.format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": list(ignore),
        }

    @property
    def _numbers(self) -> Config:
        kind = "int" if self.codes.startswith("int") else "float"
        return {"num_bits": self.bits, "type": kind, "symmetric": self.is_symmetric}

    @property
    def _weights(self) -> Config:
        settings = {**self._numbers, "strategy": self.strategy, "dynamic": False}
        if self.strategy == "block":
            settings["block_structure"] = [self.group, self.group]
        elif self.group:
            settings["group_size"] = self.group
        if self.is_recipe:
            settings["scale_dtype"] = f"torch.{_E4M3 if self.codes == 'nvfp4' else 'uint8'}"
        return settings

    @property
    def _activations(self) -> Config:
        """The loader finds their scales as it runs."""
        groups = {"strategy": "group", "group_size": self.group}
        return {
            **self._numbers,
            **(groups if self.group else {"strategy": "token"}),
            "dynamic": True,
        }


_ROWS = (
    Preset("fp8_dynamic", "float-quantized", _E4M3, "channel", quantizes_activations=True),
    Preset("fp8_block", "float-quantized", _E4M3, "block", 128, quantizes_activations=True),
    Preset("w8a8", "int-quantized", "int8", "channel", quantizes_activations=True),
    Preset("w8a16", "pack-quantized", "int8", "group", 128),
    Preset("w4a16", "pack-quantized", "int4", "group", 128),
    Preset("w4a16_asym", "pack-quantized", "int4", "group", 128, is_symmetric=False),
    Preset("nvfp4a16", "nvfp4-pack-quantized", "nvfp4", "tensor_group", 16),
    Preset("mxfp4a16", "mxfp4-pack-quantized", "mxfp4", "group", 32),
)
PRESETS: Mapping[str, Preset] = {row.name: row for row in _ROWS}


def preset_named(name: object) -> Preset | None:
    return PRESETS.get(name.strip().lower()) if isinstance(name, str) else None
