"""NVIDIA ModelOpt's FP8 and NVFP4, whose settings are in hf_quant_config.json or config.json."""

from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.plain import Plain
from narrowcast.models.schemes.scheme import Known

_NVFP4 = ("NVFP4", "nvfp4", "W4A16_NVFP4")
_SETTINGS: Known = {
    "quant_algo": ("FP8", "fp8", "FP8_PER_CHANNEL_PER_TOKEN", *_NVFP4),
    **dict.fromkeys(("config_groups", "exclude_modules", "group_size", "producer")),
    **dict.fromkeys(("kv_cache_quant_algo", "kv_cache_scheme")),
}


class ModelOpt(Plain):
    title = "ModelOpt"
    methods = ("modelopt",)
    known_settings = _SETTINGS

    def read(self, name: str) -> StoredTensor | None:
        if self.settings.get("quant_algo") not in _NVFP4:
            return super().read(name)
        if f"{name}_scale" not in self.arrays:
            return None
        return self.claim_fp4(name, f"{name}_scale", f"{name}_scale_2")
