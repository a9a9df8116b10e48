"""ComfyUI, which names each layer's format in the header or in a `comfy_quant` array of JSON."""

import dataclasses
import functools
import json
from collections.abc import Collection, Mapping
from typing import Any

from narrowcast.dtypes import DTYPES, UINT8
from narrowcast.files.strict_json import parse_object
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.schemes.scheme import Known, Scheme, check_known, stem, unknown
from narrowcast.operand.form import Scaling

_HEADER_KEY, _MARKER = "_quantization_metadata", "comfy_quant"
_TYPES = {"float8_e4m3fn": "float8_e4m3fn", "float8_e5m2": "float8_e5m2", "int8_tensorwise": "int8"}
# `convrot`, which says that the weights are rotated, is left out so that it is refused.
_LAYER: Known = {
    "format": tuple(_TYPES),
    **dict.fromkeys(("convrot_groupsize", "full_precision_matrix_mult", "orig_dtype", "per_row")),
}


class Comfy(Scheme):
    title = "ComfyUI"
    header_keys = (_HEADER_KEY,)

    def recognise(self) -> bool:
        return bool(self._formats)

    def read(self, name: str) -> StoredTensor | None:
        codes, scale = self.arrays[name], f"{name}_scale"
        if not name.endswith("weight") or scale not in self.arrays or codes.dtype.bits != 8:
            return None
        formats = (self._formats.get(layer) for layer in _spellings(name))
        if not (format := next(filter(None, formats), None)):
            return None
        dtype = DTYPES[_TYPES[format]]
        if codes.dtype not in (dtype, UINT8 if dtype.is_float else dtype):
            raise unknown(f"{self.title}'s {format} as {codes.dtype} in {name!r}")
        scaling = Scaling(self.block(name, scale), scale)
        tensor = self.claim(name, codes.seen_as(codes.shape, dtype), scaling)
        marker = self.present([stem(name) + _MARKER])
        return dataclasses.replace(tensor, originals={**tensor.originals, **marker})

    def is_marker(self, name: str) -> bool:
        return name.endswith(_MARKER) or super().is_marker(name)

    def true_header(self, header: Mapping[str, str], quantized: Collection[str]) -> dict[str, str]:
        if _HEADER_KEY not in header:
            return dict(header)
        whole = parse_object(_HEADER_KEY, header[_HEADER_KEY])
        kept = {layer for name in quantized for layer in _spellings(name)}
        layers = {layer: each for layer, each in whole["layers"].items() if layer in kept}
        return {**header, _HEADER_KEY: json.dumps({**whole, "layers": layers})}

    @functools.cached_property
    def _formats(self) -> dict[str, str]:
        """The format of each layer that a marker speaks of. Every marker must be understood."""
        markers: list[tuple[str, Any]] = []
        for text in (header[_HEADER_KEY] for header in self.headers if _HEADER_KEY in header):
            layers = parse_object(_HEADER_KEY, text).get("layers")
            if not isinstance(layers, dict):
                raise unknown(f"a {_HEADER_KEY} that lists no layers")
            markers += layers.items()
        for name in (name for name in self.arrays if name.endswith(_MARKER)):
            markers.append((name.rpartition(".")[0], self.json(name)))
        return {layer: self._checked_format(layer, marker) for layer, marker in markers}

    def _checked_format(self, layer: str, marker: Any) -> str:
        marker = {"format": marker} if isinstance(marker, str) else marker
        check_known(f"{self.title} (in {layer!r})", marker, _LAYER)
        if not marker.get("format"):
            raise unknown(f"{self.title} and no format for {layer!r}")
        return str(marker["format"])


def _spellings(name: str) -> list[str]:
    """A header may name a weight's layer without a prefix such as `model.diffusion_model`."""
    parts = name.split(".")[:-1]
    return [".".join(parts[first:]) for first in range(len(parts) or 1)]
