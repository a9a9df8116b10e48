"""The `fp8` of transformers and vLLM: a scale for each block, as DeepSeek has it, or each tensor.

Despite its name, `weight_scale_inv` multiplies.
"""

from narrowcast.dtypes import E8M0, UINT8
from narrowcast.files.arrays import StoredArray
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.scheme import Known, Scheme, is_fp8, stem
from narrowcast.operand.form import Scaling

_DEFAULT_SIDE = 128
_SETTINGS: Known = {
    "activation_scheme": None,
    "dequantize": None,
    "expert_dtype": ("fp8",),
    "fmt": ("e4m3", "e5m2"),
    "is_checkpoint_fp8_serialized": None,
    "kv_cache_scheme": None,
    "modules_to_convert": None,
    "scale_fmt": ("float", "ue8m0"),
    "weight_block_size": None,
}


class Fp8(Scheme):
    title = "FP8"
    methods = ("fp8",)
    known_settings = _SETTINGS
    skip_lists = ("modules_to_not_convert", "ignored_layers")

    def recognise(self) -> bool:
        """`scale` is too common a name to go by, unless it is a grid beside a weight."""
        codes = [name for name, array in self.arrays.items() if is_fp8(array)]
        scales = self.present(f"{stem(name)}scale" for name in codes if name.endswith(".weight"))
        has_grid = any(len(scale.shape) == 2 for scale in scales.values())
        return has_grid or any(f"{name}_scale_inv" in self.arrays for name in codes)

    def read(self, name: str) -> StoredTensor | None:
        codes = self.arrays[name]
        if not is_fp8(codes):
            return None
        start = stem(name)
        names = (f"{name}_scale_inv", f"{name}_scale", f"{start}scale", f"{start}qscale_weight")
        scales = self.present(names)
        if not scales:
            return None
        scale = next(iter(scales))
        tile = self.settings.get("weight_block_size")
        # With no config at all, only whole tiles leave no doubt about their size.
        if not tile and (self.settings or not any(n % _DEFAULT_SIDE for n in codes.shape[-2:])):
            tile = [_DEFAULT_SIDE, _DEFAULT_SIDE]
        return self.claim(name, codes, Scaling(self.block(name, scale, [tile]), scale))

    def part(self, name: str) -> StoredArray:
        scale = self.arrays[name]
        is_exponent = scale.dtype is UINT8 and self.settings.get("scale_fmt") == "ue8m0"
        return scale.seen_as(scale.shape, E8M0) if is_exponent else scale
