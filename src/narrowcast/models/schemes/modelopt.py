"""NVIDIA ModelOpt's FP8, whose settings are in hf_quant_config.json, config.json or both."""

from narrowcast.models.schemes.plain import Plain
from narrowcast.models.schemes.scheme import Known

_SETTINGS: Known = {
    "quant_algo": ("FP8", "fp8", "FP8_PER_CHANNEL_PER_TOKEN"),
    **dict.fromkeys(("config_groups", "exclude_modules", "group_size", "producer")),
    **dict.fromkeys(("kv_cache_quant_algo", "kv_cache_scheme")),
}


class ModelOpt(Plain):
    title = "ModelOpt"
    methods = ("modelopt",)
    known_settings = _SETTINGS
