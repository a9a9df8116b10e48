"""What a scheme must say about itself, and the parts from which most are built."""

import abc
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from narrowcast.dtypes import DTYPES, E8M0, FLOAT32, UINT8
from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.strict_json import is_list_of_counts, parse_object
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.models.config import Config
from narrowcast.operand.form import Block, Scaling, grid_shape

Known = Mapping[str, Collection[Any] | None]
"""Settings that are understood, each with the values that it may have, or None for any."""

# These describe a layer's activations, so they mean nothing once it is dequantized.
ACTIVATION_SCALES = (
    "input_scale",
    "input_global_scale",
    "input_scale_ub",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "activation_scale",
    "qscale_act",
)
_MAX_JSON_BYTES = 65_536


def unknown(what: str) -> Error:
    return Error(f"it is quantized with {what}, which narrowcast cannot decode.")


def apart(name: str) -> Error:
    return Error(
        f"{name!r} is part of a quantized tensor, but some of its codes and scales are not here. "
        "If the rest is in another shard, give the whole folder."
    )


@dataclass(frozen=True)
class Scheme(abc.ABC):
    """One checkpoint's arrays, as a scheme reads them."""

    arrays: Mapping[str, StoredArray]
    settings: Config
    """`quantization_config`, with whatever other markers add to it."""
    headers: Sequence[Mapping[str, str]]
    """The metadata of each shard."""

    title: ClassVar[str]
    methods: ClassVar[Collection[str]] = ()
    """The values of `quant_method` that name the scheme."""
    known_settings: ClassVar[Known] = {}
    skip_lists: ClassVar[Sequence[str]] = ("modules_to_not_convert",)
    """The settings under which loaders look for the layers that are not quantized."""
    header_keys: ClassVar[Collection[str]] = ()
    """The metadata that the scheme reads."""

    def recognise(self) -> bool:
        """Whether the arrays or headers show this scheme, when no config names one."""
        return False

    def check(self, settings: Config) -> None:
        """Refuse the settings of one marker, unless each is understood."""
        lists = dict.fromkeys(self.skip_lists)
        check_known(self.title, settings, {"quant_method": None, **lists, **self.known_settings})

    @abc.abstractmethod
    def read(self, name: str) -> StoredTensor | None:
        """The weight whose codes are the array `name`, if there is one.

        Its `originals` claim every array that belongs to it, with the codes first. Codes that need
        unpacking or transposing are a `StoredArray` that does so a chunk at a time.
        """

    def weight_name(self, name: str) -> str:
        """What the unquantized model calls the weight whose codes are `name`."""
        return name

    def is_marker(self, name: str) -> bool:
        """Whether an array that no weight claims says only that the model is quantized."""
        layer, _, leaf = name.rpartition(".")
        if leaf in ACTIVATION_SCALES:
            weight = self.arrays.get(f"{layer}.weight")
            return weight is not None and len(weight.shape) > 1
        # Some models learn a `k_scale` vector, which is no scale of the attention cache.
        is_cache = self.arrays[name].size == 1 or bool(self.settings.get("kv_cache_scheme"))
        parts = ("q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale")
        return is_cache and leaf.replace("_zero_point", "_scale") in parts

    def true_header(self, header: Mapping[str, str], quantized: Collection[str]) -> dict[str, str]:
        """A shard's metadata, once only the weights `quantized` are so."""
        return dict(header)

    def claim(self, name: str, codes: StoredArray, scaling: Scaling[str]) -> StoredTensor:
        """The weight `name`, given the names of its scales and its zero points."""
        parts = scaling.map(self.part)
        scale, zero_point = parts.scale, parts.zero_point
        if not scale.dtype.is_float or (zero_point and zero_point.size != scale.size):
            others = " and other zero points" if zero_point else ""
            raise unknown(f"{scale} scales{others} for {name!r}")
        grid = grid_shape(codes.shape, scaling.block)
        start = stem(self.weight_name(name))
        overall = parts.global_scale
        parts = parts.map(lambda part: part.seen_as(() if part is overall else grid, part.dtype))
        activations = [start + leaf for leaf in ACTIVATION_SCALES]
        originals = self.present([name, *scaling.parts, *activations])
        return with_checked_scales(StoredTensor(codes, parts, originals=originals), scaling.scale)

    def claim_fp4(self, name: str, scale: str, global_scale: str | None = None) -> StoredTensor:
        """A matrix of e2m1 codes, two to a byte: NVFP4 with a global scale, and else MXFP4."""
        packed, *_ = self.required(name, scale, *filter(None, [global_scale])).values()
        side, scale_dtype = (16, DTYPES["float8_e4m3fn"]) if global_scale else (32, E8M0)
        scales, overall = self.part(scale), self.arrays[global_scale] if global_scale else None
        is_known = packed.dtype is UINT8 and len(packed.shape) == 2 and scales.dtype is scale_dtype
        if not is_known or (overall and (overall.size, overall.dtype) != (1, FLOAT32)):
            raise unknown(f"{self.title}'s 4-bit floats as {packed} and {scales} in {name!r}")
        codes = packed.seen_as((packed.shape[0], 2 * packed.shape[1]), DTYPES["float4_e2m1fn"])
        if scales.shape != grid_shape(codes.shape, (1, side)):
            raise self.misfit(name, scale)
        return self.claim(name, codes, Scaling((1, side), scale, None, global_scale))

    def part(self, name: str) -> StoredArray:
        """An array of scales or zero points, in the type that its bits stand for."""
        return self.arrays[name]

    def present(self, names: Iterable[str]) -> dict[str, StoredArray]:
        return {name: self.arrays[name] for name in names if name in self.arrays}

    def required(self, *names: str) -> dict[str, StoredArray]:
        """Arrays of one weight, none of which may be missing."""
        if missing := [name for name in names if name not in self.arrays]:
            raise apart(next((name for name in names if name not in missing), missing[0]))
        return self.present(names)

    def json(self, name: str) -> dict[str, Any]:
        """An array whose bytes are the text of a small object."""
        array = self.arrays[name]
        if array.nbytes > _MAX_JSON_BYTES:
            raise unknown(f"a marker of {array} in {name!r}")
        return parse_object(repr(name), b"".join(bytes(piece) for _, piece in array.stream()))

    def block(
        self, name: str, scale_name: str, tiles: Iterable[Any] = (), shape: Shape | None = None
    ) -> Block:
        """The first of `tiles` that gives the scales' shape, or else whole axes.

        A tile is the rows and columns of a matrix that share a scale. It is never taken from a
        ratio of shapes, which is wrong where the last tile is partial. Packed codes
        give their `shape`.
        """
        shape, scale = shape or self.arrays[name].shape, self.arrays[scale_name]
        rank = len(shape)
        for tile in tiles:
            if rank > 1 and is_list_of_counts(tile) and len(tile) == 2 and all(tile):
                block = (1,) * (rank - 2) + tuple(tile)
                if grid_shape(shape, block) == scale.shape:
                    return block
        # One scale in all, or one for each row or expert, may come in any rank.
        is_leading = scale.size == 1 or (rank > 0 and scale.size == scale.shape[0])
        sizes = (scale.size, *[1] * rank)[:rank] if is_leading else scale.shape
        whole_axes = tuple(None if size == 1 else 1 for size in sizes)
        if len(sizes) == rank and grid_shape(shape, whole_axes) == sizes:
            return whole_axes
        raise self.misfit(name, scale_name)

    def misfit(self, name: str, scale_name: str) -> Error:
        return Error(
            f"{name!r} is {self.arrays[name]} with scales of {self.arrays[scale_name]}. To tell "
            "which values share a scale takes the model's config.json beside the file, with a "
            "weight_block_size or group_size that fits."
        )


def stem(name: str) -> str:
    """How the names of a weight's companions start.

    >>> stem("up.weight"), stem("experts.down_proj")
    ('up.', 'experts.down_proj_')
    """
    return name.removesuffix("weight") if name.endswith("weight") else f"{name}_"


def is_fp8(array: StoredArray) -> bool:
    return array.dtype.is_float and array.dtype.bits == 8 and array.dtype.is_signed


def check_known(title: str, settings: object, known: Known) -> None:
    """A setting that is not understood may change what the codes mean, unless it is off."""
    if not isinstance(settings, Mapping):
        raise unknown(f"{title} and the settings {settings!r:.80}")
    for key, value in settings.items():
        allowed = known.get(key, ())
        if value and allowed is not None and value not in allowed:
            raise unknown(f"{title} and {key!r} set to {value!r:.80}")
