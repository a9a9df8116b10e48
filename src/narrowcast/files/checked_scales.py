"""Stored scales, checked as they are read, so that opening a file still reads only its header.

A scale of NaN or infinity would spoil its whole block unseen, and one of 0 would erase it.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.derived import in_memory
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import spell_index
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import real_values


def with_checked_scales(tensor: StoredTensor, name: str) -> StoredTensor:
    """`name` is what a refusal calls the scales."""
    scaling = tensor.scaling
    if scaling is None:
        return tensor

    def checked(part: StoredArray) -> StoredArray:
        if not part.dtype.is_float:
            return part
        # Under a global scale, as in NVFP4, a block that is too faint has the scale 0.
        is_block_scale = part is scaling.scale and scaling.global_scale is not None
        may_be_zero = is_block_scale or part is scaling.zero_point
        return CheckedScales(part.shape, part.dtype, part, tensor, name, may_be_zero)

    return dataclasses.replace(tensor, scaling=scaling.map(checked))


@dataclass(frozen=True, eq=False)
class CheckedScales(StoredArray):
    inner: StoredArray
    tensor: StoredTensor
    name: str
    may_be_zero: bool

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        self.inner.read_into(chunk, out, scratch)
        self._check(out)

    def load(self) -> Operand:
        scales = self.inner.load()
        self._check(scales.to_numpy())
        return scales

    @property
    def seek_points(self) -> Sequence[int]:
        return self.inner.seek_points

    def _check(self, scales: NDArray[Any]) -> None:
        """Only bits that are not plainly those of positive numbers need a closer look."""
        bits = scales.view(f"u{self.dtype.itemsize}")
        has_zero = self.dtype.is_signed and not self.may_be_zero and not bits.all()
        if (has_zero or bits.max(initial=0) > self.dtype.max_code) and self._fault:
            raise Error(f"{self.name!r} {self._fault}. Fetch or make the file again.")

    @functools.cached_property
    def _fault(self) -> str | None:
        scales = real_values(self.inner.load())
        is_bad = ~np.isfinite(scales)
        if not is_bad.any() and not self.may_be_zero and self._erases_values(scales == 0):
            is_bad = scales == 0
        if not is_bad.any():
            return None
        index = tuple(map(int, np.unravel_index(is_bad.argmax(), scales.shape)))
        place = f" at index {spell_index(index)}" if scales.size > 1 else ""
        return f"holds a scale of {float(scales[index])}{place}"

    def _erases_values(self, is_zero: NDArray[np.bool_]) -> bool:
        """Quantizers do give the scale 0 to a block of zeros, and that loses nothing."""
        scaling = self.tensor.scaling
        if not is_zero.any() or scaling is None or self.inner is not scaling.scale:
            return bool(is_zero.any())
        mask = in_memory(Operand.of(np.array(is_zero, np.float32))).codes
        masked, scratch = StoredTensor(self.tensor.codes, scaling._replace(scale=mask)), Scratch()
        for chunk in masked.chunks():
            if real_values(masked.read(chunk, scratch)).any():
                return True
            scratch.recycle()
        return False
