"""bitsandbytes: NF4 in blocks of the flattened matrix, and int8 with each row's largest value."""

import math
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT32, INT8, NF4, UINT8
from narrowcast.files.arrays import StoredArray, checked_shape
from narrowcast.files.checked_scales import with_checked_scales
from narrowcast.files.derived import MemoryArray, RealArray
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.strict_json import is_list_of_counts
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import Config
from narrowcast.models.schemes.packing import Rearranged, SwappedNibbles, values_of
from narrowcast.models.schemes.scheme import Known, Scheme, check_known, stem, unknown
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Scaling, blocks_under
from narrowcast.operand.operand import Operand

_STATE = ".quant_state.bitsandbytes__nf4"
_SETTINGS: Known = dict.fromkeys(
    (
        *("_load_in_4bit", "_load_in_8bit", "load_in_4bit", "load_in_8bit"),
        *("bnb_4bit_compute_dtype", "bnb_4bit_quant_storage", "bnb_4bit_use_double_quant"),
        "bnb_4bit_quant_type",  # It is "fp4" in int8 models too, so each layer's own state decides.
        *("llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight", "llm_int8_threshold"),
    )
)
_STATE_KEYS: Known = {
    "quant_type": ("nf4",),
    "nested_dtype": ("float32",),
    **dict.fromkeys(("blocksize", "dtype", "shape", "nested_blocksize", "nested_offset")),
}


class Bitsandbytes(Scheme):
    title = "bitsandbytes"
    methods = ("bitsandbytes", "bitsandbytes_4bit", "bitsandbytes_8bit")
    known_settings = _SETTINGS
    skip_lists = ("llm_int8_skip_modules",)

    def recognise(self) -> bool:
        return any(name.endswith((_STATE, ".SCB")) for name in self.arrays)

    def read(self, name: str) -> StoredTensor | None:
        if name + _STATE in self.arrays:
            return self._nf4(name, self.json(name + _STATE))
        is_int8 = name.endswith("weight") and self.arrays[name].dtype is INT8
        return self._int8(name) if is_int8 and f"{stem(name)}SCB" in self.arrays else None

    def _int8(self, name: str) -> StoredTensor:
        """The library rounds code * largest before it divides by 127, so that is our code."""
        largest, layout = f"{stem(name)}SCB", self.present([f"{name}_format"])
        if any(values_of(each).any() for each in layout.values()):
            raise unknown(f"{self.title} and a GPU's own layout in {name!r}")
        rows = self.claim(name, self.arrays[name], Scaling(self.block(name, largest), largest))
        step = MemoryArray((), FLOAT32, Operand.of(np.array(1 / 127, np.float32)))
        scaling = Scaling[StoredArray]((None,) * len(rows.shape), step)
        products = RealArray(rows.shape, FLOAT32, rows)
        return StoredTensor(products, scaling, "int8", originals={**rows.originals, **layout})

    def _nf4(self, name: str, state: Config) -> StoredTensor:
        check_known(f"{self.title} (in {name!r})", state, _STATE_KEYS)
        leaves = ["absmax", "quant_map"]
        leaves += ["nested_absmax", "nested_quant_map"] if "nested_blocksize" in state else []
        parts = self.required(name, name + _STATE, *(f"{name}.{leaf}" for leaf in leaves))
        packed, _, absmax, levels, *nested = parts.values()
        sizes, block = state.get("shape"), state.get("blocksize")
        if not (is_list_of_counts(sizes) and sizes and _is_positive(block)):
            raise unknown(f"{self.title} and the state {state!r:.80} in {name!r}")
        shape = checked_shape(sizes)
        if levels.shape != (16,) or (values_of(levels) != np.array(NF4.codebook, np.float32)).any():
            raise unknown(f"{self.title} and other levels than NF4's in {name!r}")
        count = math.prod(shape)
        if (packed.nbytes, absmax.shape) != (NF4.nbytes(count), (-(-count // block),)):
            raise unknown(f"{packed} and scales of {absmax} for the shape {shape} in {name!r}")
        absmax = self._unnested(name, state, absmax, nested)
        # A block may run on into the next row. Our blocks are then the pieces that never do.
        side = math.gcd(block, shape[-1])
        grid = (*shape[:-1], shape[-1] // side)
        scales = _Repeated(grid, FLOAT32, absmax, block // side)
        codes = SwappedNibbles((packed.nbytes,), UINT8, packed.seen_as((packed.nbytes,), UINT8))
        scaling = Scaling[StoredArray]((1,) * (len(shape) - 1) + (side,), scales)
        tensor = StoredTensor(codes.seen_as(shape, NF4), scaling, "nf4", originals=parts)
        return with_checked_scales(tensor, f"{name}.absmax")

    def _unnested(
        self, name: str, state: Config, absmax: StoredArray, nested: list[StoredArray]
    ) -> StoredArray:
        if not nested and absmax.dtype is FLOAT32:
            return absmax
        block, offset = state.get("nested_blocksize"), state.get("nested_offset")
        if absmax.dtype is UINT8 and _is_positive(block) and isinstance(offset, int | float):
            outer, levels = nested
            fits = (outer.shape, levels.shape) == ((-(-absmax.size // block),), (256,))
            if fits and outer.dtype is levels.dtype is FLOAT32:
                outer = _Repeated(absmax.shape, FLOAT32, outer, block)
                return _NestedScales(absmax.shape, FLOAT32, absmax, levels, outer, offset)
        raise unknown(f"{self.title} and scales of {absmax} for {name!r}")


def _is_positive(count: Any) -> TypeGuard[int]:
    return is_list_of_counts([count]) and count > 0


@dataclass(frozen=True, eq=False)
class _Repeated(StoredArray):
    """Each of some float32 values, `times` times over, in any shape."""

    inner: StoredArray
    times: int

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        places = range(chunk.position, chunk.position + chunk.size)
        held = blocks_under(places, self.times)
        cover = Chunk(self.inner.shape, (held.start,), (len(held),))
        values: NDArray[Any] = self.inner.read(cover, scratch).to_numpy()
        if self.times > 1:
            values = values[np.arange(places.start, places.stop) // self.times - held.start]
        out.view(np.float32)[...] = values


@dataclass(frozen=True, eq=False)
class _NestedScales(Rearranged):
    """Double quantization: each scale is itself a byte that picks a level."""

    levels: StoredArray
    outer: StoredArray
    offset: float

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        levels = values_of(self.levels)[self.inner.read_bytes(chunk, scratch)]
        outer = self.outer.read(chunk, scratch).to_numpy()
        out.view(np.float32)[...] = levels * outer + np.float32(self.offset)
