"""A tensor in a file: an array of codes, and perhaps arrays of scales."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, FLOAT32, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.io.scratch import Scratch
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks, scales_under
from narrowcast.operand.form import Block, Form, Scaling, blocks_under
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.tensor.centered_tensor import add_center
from narrowcast.tensor.coding import NO_PREPROCESSING, Coding, Preprocessing
from narrowcast.walk.block_decoding import decoded
from narrowcast.walk.transfer import real_dtype


@dataclass(frozen=True)
class TensorSpec:
    """All that a header says of a tensor."""

    codes: Spec
    scaling: Scaling[Spec] | None = None
    recipe: str | None = None
    """How the scales were chosen: a mode or a named recipe. Decoding never needs it."""
    preprocessing: Preprocessing = NO_PREPROCESSING
    center: Spec | None = None

    @functools.cached_property
    def nbytes(self) -> int:
        """As it is written, with each row of binary codes in whole bytes."""
        *rows, width = self.codes.shape or (1,)
        is_padded = self.codes.dtype is BINARY
        codes = math.prod(rows) * BINARY.nbytes(width) if is_padded else self.codes.nbytes
        return codes + self.scale_bytes

    @property
    def scale_bytes(self) -> int:
        parts = self.scaling.parts if self.scaling else []
        return sum(part.nbytes for part in (*parts, self.center) if part)


@dataclass(frozen=True, eq=False)
class StoredTensor:
    codes: StoredArray
    scaling: Scaling[StoredArray] | None = None
    recipe: str | None = None
    preprocessing: Preprocessing = NO_PREPROCESSING
    center: StoredArray | None = None
    """The mean row, which was subtracted before coding. `read` and `load` add it back."""
    originals: Mapping[str, StoredArray] = field(default_factory=dict)
    """The arrays, by their own names, in which another program's checkpoint keeps this tensor."""

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def dtype(self) -> DType:
        return self.codes.dtype

    @property
    def is_plain(self) -> bool:
        """Whether the codes are the values."""
        return self.scaling is None and self.dtype is not BINARY and not self.dtype.is_block

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as opposed to ids, counts or a mask."""
        return self.dtype.is_float or self.dtype.is_block or bool(self.scaling or self.center)

    @property
    def is_worth_quantizing(self) -> bool:
        """Whether `quantize` picks it by default. It leaves vectors, such as biases and norms."""
        return self.is_real and len(self.shape) > 1

    @property
    def block(self) -> Block:
        return self.scaling.block if self.scaling else self.dtype.sides(len(self.shape))

    @property
    def read_bits(self) -> int:
        """The width of a value as `read` gives it."""
        return self.real_dtype.bits if self.dtype.is_block or self.center else self.dtype.bits

    @property
    def parts(self) -> list[StoredArray]:
        scales = self.scaling.parts if self.scaling else ()
        return [self.codes, *scales, *filter(None, [self.center])]

    @property
    def spec(self) -> TensorSpec:
        scaling = self.scaling.map(_spec_of) if self.scaling else None
        center = self.center and _spec_of(self.center)
        return TensorSpec(_spec_of(self.codes), scaling, self.recipe, self.preprocessing, center)

    @functools.cached_property
    def center_values(self) -> NDArray[Any] | None:
        if self.center is None:
            return None
        values = np.array(self.center.load().to_numpy(), self.real_dtype.numpy)
        if not np.isfinite(values).all():
            raise Error("its stored mean holds NaN or infinity. Fetch or make the file again.")
        return values

    @property
    def residual(self) -> StoredTensor:
        """The codes and scales without the mean."""
        return dataclasses.replace(self, center=None) if self.center else self

    def coding(self) -> Coding:
        """What `like` takes from it. No code is read."""
        scaling = self.scaling.map(lambda part: part.load()) if self.scaling else None
        return Coding(self.dtype, self.shape, scaling, self.preprocessing, self.center_values)

    @property
    def stored_bytes(self) -> int:
        """What it takes up in its file, where another program may have packed it otherwise."""
        if self.is_plain and not self.originals:
            return self.codes.nbytes
        return sum(array.nbytes for array in self.originals.values()) or self.spec.nbytes

    @property
    def real_dtype(self) -> DType:
        """The narrowest of NumPy's own types that holds the real values."""
        forms = self.scaling.map(lambda part: Form(part.dtype, (), ())) if self.scaling else None
        real = real_dtype(Form(self.dtype, (), (), scaling=forms))
        return work_dtype(real, self.center.dtype) if self.center else real

    def chunks(self, *other_bits: int, whole_rows: bool = False) -> Chunks:
        """Chunks that suit both this tensor and results whose values have `other_bits`."""
        bits = (self.read_bits, self.dtype.bits, *other_bits)
        return Chunks.of(self.shape, *bits, block=self.block, whole_rows=whole_rows)

    def read(self, chunk: Chunk, scratch: Scratch) -> Operand:
        """A chunk's codes under their scales. It may split blocks.

        A block type or centred codes come as floats.
        """
        if (center := self.center_values) is not None:
            own = np.broadcast_to(center, self.shape)[chunk.slices]
            room = scratch.operand(self.real_dtype, chunk.shape)
            return add_center(self.residual.read(chunk, scratch), own, room)
        if self.dtype.is_block:
            return self._read_blocks(chunk, scratch)
        codes, block = self.codes.read(chunk, scratch), self.block
        if self.scaling is None:
            return codes
        scaling = self.scaling.map(
            lambda part: part.read(scales_under(chunk, block, part.shape), scratch)
        )
        return under_scales(codes, scaling, chunk)

    def _read_blocks(self, chunk: Chunk, scratch: Scratch) -> Operand:
        side, first = self.block[-1] or 1, chunk.origin[-1]
        lead, width = first % side, len(blocks_under(chunk.ranges[-1], side)) * side
        cover = Chunk(chunk.whole, (*chunk.origin[:-1], first - lead), (*chunk.shape[:-1], width))
        values = decoded(self.codes.read(cover, scratch), scratch.operand(FLOAT32, cover.shape))
        if cover == chunk:
            return values
        return view(values, [*map(range, chunk.shape[:-1]), range(lead, lead + chunk.shape[-1])])

    def load(self) -> Operand:
        """As `read`, for the whole tensor."""
        if (center := self.center_values) is not None:
            return add_center(self.residual.load(), center)
        scaling = self.scaling.map(lambda part: part.load()) if self.scaling else None
        return decoded(self.codes.load()).scaled(scaling)

    def cropped(self, rows: range) -> StoredTensor:
        scaling, side = self.scaling, self.block[0] if self.block else None
        if side and rows.start % side:
            raise Error(
                f"each {side:,} rows share their scales, so {option('rows')} must start at a "
                f"multiple of {side:,}, but starts at {rows.start:,}."
            )
        if side and self.dtype.is_block and rows.stop % side:
            raise Error(f"{option('rows')} must end at a multiple of {side}, a block of {self}.")
        if scaling and side:
            blocks = blocks_under(rows, side)
            scaling = scaling.map(lambda part: part.cropped(blocks) if part.shape else part)
        codes, center = self.codes.cropped(rows), self.center
        if center and len(center.shape) == len(self.shape) and center.shape[0] > 1:
            center = center.cropped(rows)
        return dataclasses.replace(self, codes=codes, scaling=scaling, center=center, originals={})

    def __str__(self) -> str:
        return f"{self.codes}{' with scales' if self.scaling else ''}"


def under_scales(codes: Operand, scaling: Scaling[Operand], chunk: Chunk) -> Operand:
    """A chunk's codes under the scales that serve it, though it may start within a block."""
    leads = [at % side if side else 0 for at, side in zip(chunk.origin, scaling.block, strict=True)]
    if not any(leads):
        return codes.scaled(scaling)
    # Scales count from a block's start, so extend the codes back to it, and then crop them again.
    strides = codes.form.strides
    picks = [range(lead, lead + size) for lead, size in zip(leads, chunk.shape, strict=True)]
    back = sum(lead * stride for lead, stride in zip(leads, strides, strict=True))
    return view(
        codes.restrided([pick.stop for pick in picks], strides, -back).scaled(scaling), picks
    )


def _spec_of(array: StoredArray) -> Spec:
    return Spec(array.shape, array.dtype)
