"""compressed-tensors, which llm-compressor writes: a byte for each code, or `weight_packed`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast.dtypes import DTYPES, E8M0, FLOAT32, INT8, INT32, UINT8
from narrowcast.files.arrays import StoredArray
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import Config
from narrowcast.models.schemes.packing import (
    WORD_BITS,
    OffsetCodes,
    Rearranged,
    UnpackedRows,
    values_of,
)
from narrowcast.models.schemes.plain import Plain
from narrowcast.models.schemes.scheme import Known, apart, check_known, unknown
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Block, Scaling
from narrowcast.walk.transfer import transfer

_FORMATS = (
    *("float-quantized", "int-quantized", "naive-quantized", "dense", "mixed-precision"),
    *("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)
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
    "strategy": ("tensor", "channel", "group", "tensor_group", "block"),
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

    def weight_name(self, name: str) -> str:
        return name.removesuffix("_packed") if name.endswith("weight_packed") else name

    def read(self, name: str) -> StoredTensor | None:
        own = self.weight_name(name)
        if own == name:
            weight = super().read(name)
        elif self.arrays[name].dtype is INT32:
            weight = self._packed_integers(name, own)
        else:
            weight = self._packed_floats(name, own)
        is_asymmetric = {each.get("symmetric") is False for each in self._weights} == {True}
        if weight and is_asymmetric and f"{own}_zero_point" not in weight.originals:
            raise apart(name)
        return weight

    def part(self, name: str) -> StoredArray:
        array = self.arrays[name]
        is_exponent = array.dtype is UINT8 and name.endswith("_scale") and [1, 32] in self._tiles
        return array.seen_as(array.shape, E8M0) if is_exponent else array

    def block_of(self, name: str, scale_name: str) -> Block:
        return self.block(name, scale_name, self._tiles)

    def _packed_integers(self, name: str, own: str) -> StoredTensor:
        scale, zero_point = f"{own}_scale", f"{own}_zero_point"
        parts = self.required(name, scale, f"{own}_shape")
        words, _, sizes = parts.values()
        is_shape = sizes.shape == (2,) and sizes.dtype.is_integer and len(words.shape) == 2
        shape = tuple(values_of(sizes).tolist()) if is_shape else (0, 0)
        widths = {4, 8} & {each.get("num_bits") for each in self._weights}
        fitting = [n for n in widths if words.shape == (shape[0], shape[1] * n / WORD_BITS)]
        if not fitting:
            raise unknown(f"packed codes in {name!r} that are not whole words of 4 or 8 bits each")
        dtype = DTYPES[f"int{fitting[0]}"]
        codes = OffsetCodes(shape, dtype, words.seen_as(shape, dtype))
        weight = self.claim(
            name, codes, Scaling(self.block(name, scale, self._tiles, shape), scale)
        )
        originals = {**weight.originals, **parts, **self.present([zero_point])}
        if zero_point not in originals:
            return dataclasses.replace(weight, originals=originals)
        assert weight.scaling is not None
        points = self._zero_points(zero_point, weight.scaling.scale, dtype.bits)
        scaling = weight.scaling._replace(scale=self.part(scale), zero_point=points)
        return with_checked_scales(StoredTensor(codes, scaling, originals=originals), scale)

    def _zero_points(self, name: str, scales: StoredArray, bits: int) -> StoredArray:
        """They are packed along the outputs, except by early releases."""
        stored, (rows, groups) = self.arrays[name], scales.matrix
        if (stored.dtype, stored.shape) == (INT8, scales.shape):
            return stored
        shifts = tuple(range(0, WORD_BITS, bits))
        if (stored.dtype, stored.shape) != (INT32, (-(-rows // len(shifts)), groups)):
            raise unknown(f"zero points of {stored} in {name!r}")
        return _SignedPoints(
            scales.shape, INT8, UnpackedRows(scales.shape, UINT8, stored, shifts), bits
        )

    def _packed_floats(self, name: str, own: str) -> StoredTensor:
        if not any(
            (each.get("type"), each.get("num_bits")) == ("float", 4) for each in self._weights
        ):
            raise unknown(f"{self.arrays[name]} in {name!r}, and no group of 4-bit floats")
        scale = f"{own}_scale"
        if self.required(name, scale)[scale].dtype in (UINT8, E8M0):
            return self.claim_fp4(name, scale)
        weight = self.claim_fp4(name, scale, f"{own}_global_scale")
        assert weight.scaling is not None
        block, scales, _, divisor = weight.scaling
        assert divisor is not None
        quotients = _Quotients(scales.shape, FLOAT32, scales, divisor)
        return dataclasses.replace(weight, scaling=Scaling(block, quotients), recipe="nvfp4")

    @property
    def _tiles(self) -> list[Any]:
        return [
            each.get("block_structure") or [1, each.get("group_size")] for each in self._weights
        ]

    @property
    def _weights(self) -> list[Config]:
        """How each group of layers quantizes its weights."""
        return [group["weights"] for group in _groups(self.settings) if group.get("weights")]


@dataclass(frozen=True, eq=False)
class _SignedPoints(Rearranged):
    bits: int

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        self.inner.read_into(chunk, out, scratch)
        out -= 1 << (self.bits - 1)


@dataclass(frozen=True, eq=False)
class _Quotients(Rearranged):
    """NVFP4's scales over the global one. To multiply by its reciprocal would round otherwise."""

    divisor: StoredArray

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        transfer(self.inner.read(chunk, scratch), over(out, FLOAT32, chunk.shape), is_fresh=True)
        out.view(np.float32)[...] /= values_of(self.divisor)


def _groups(settings: Config) -> list[Any]:
    """A group that is only a list of targets takes a preset, with nothing in it to check."""
    groups = settings.get("config_groups") or {}
    listed = groups.values() if isinstance(groups, dict) else [groups]
    return [group for group in listed if not isinstance(group, list)]
