"""compressed-tensors, which llm-compressor writes, in its formats of one byte for a value."""

from typing import Any

from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import Config
from narrowcast.models.schemes.plain import Plain
from narrowcast.models.schemes.scheme import Known, apart, check_known
from narrowcast.operand.form import Block

_FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "dense", "mixed-precision")
_SETTINGS: Known = {
    "config_groups": None,
    "format": _FORMATS,
    "global_compression_ratio": None,
    "kv_cache_scheme": None,
    "quantization_status": None,
    "version": None,
}
_GROUP: Known = {
    "format": _FORMATS,
    **dict.fromkeys(("targets", "weights", "input_activations", "output_activations")),
}
_WEIGHTS: Known = {
    # Any other order leaves the columns of a group apart.
    "actorder": ("weight", "static"),
    "num_bits": range(2, 9),
    "strategy": ("tensor", "channel", "group", "block"),
    "type": ("float", "int"),
    **dict.fromkeys(("block_structure", "group_size", "symmetric", "scale_dtype", "zp_dtype")),
    **dict.fromkeys(("observer", "observer_kwargs")),
}


class CompressedTensors(Plain):
    title = "compressed-tensors"
    methods = ("compressed-tensors",)
    known_settings = _SETTINGS

    def check(self, settings: Config) -> None:
        match settings.get("sparsity_config"):
            case {"format": "dense"}:  # Such weights simply hold their zeros.
                settings = {**settings, "sparsity_config": None}
        super().check(settings)
        for group in _groups(settings):
            check_known(self.title, group, _GROUP)
            check_known(self.title, group.get("weights") or {}, _WEIGHTS)

    def read(self, name: str) -> StoredTensor | None:
        weight = super().read(name)
        is_asymmetric = {each.get("symmetric") is False for each in self._weights} == {True}
        if weight and is_asymmetric and f"{name}_zero_point" not in weight.originals:
            raise apart(name)
        return weight

    def block_of(self, name: str, scale_name: str) -> Block:
        tiles = (
            each.get("block_structure") or [1, each.get("group_size")] for each in self._weights
        )
        return self.block(name, scale_name, tiles)

    @property
    def _weights(self) -> list[Config]:
        """How each group of layers quantizes its weights."""
        return [group["weights"] for group in _groups(self.settings) if group.get("weights")]


def _groups(settings: Config) -> list[Any]:
    """A group that is only a list of targets takes a preset, with nothing in it to check."""
    groups = settings.get("config_groups") or {}
    listed = groups.values() if isinstance(groups, dict) else [groups]
    return [group for group in listed if not isinstance(group, list)]
