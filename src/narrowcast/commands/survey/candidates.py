"""The formats that a survey tries, each as the options of the command that would write it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast import dtypes
from narrowcast.codec.tally import Tally
from narrowcast.dtypes import DType
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization import RECIPES, QuantizeOptions, Quantizer, plan_quantizer
from narrowcast.tensor import Coding
from narrowcast.walk.transfer import transfer
from narrowcast.walk.transfer_kernel import Rules

_SATURATE = Rules(overflow="saturate", is_counted=True)


class Candidate(NamedTuple):
    to: str
    is_cast: bool = False
    axis: int | None = None
    block: int | None = None
    search: bool | None = None
    percentile: float | None = None

    @property
    def codes(self) -> DType:
        return RECIPES[self.to].codes if self.to in RECIPES else dtypes.dtype(self.to)

    @property
    def name(self) -> str:
        if self.is_cast or self.to in RECIPES:
            return self.to
        by_axis = {None: "one scale", 0: "by row", 1: "by column"}[self.axis]
        if self.search or self.percentile:
            return f"{self.to}, {'searched' if self.search else 'clipped'}"
        return f"{self.to}, {f'blocks of {self.block}' if self.block else by_axis}"

    @property
    def verb(self) -> str:
        return "convert" if self.is_cast else "quantize"

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "is_cast"}

    def nbytes(self, shape: Shape, source: DType) -> int:
        """With the scales."""
        if self.is_cast:
            return self.codes.nbytes(Form.dense(self.codes, shape).size)
        shape = shape or (1,)  # A block needs an axis.
        parts = self._quantizer(shape, source).recipe.form(shape).parts
        return sum(part.dtype.nbytes(part.size) for part in parts)

    def encode(self, values: Operand, ends: tuple[float, float] | None) -> tuple[Operand, Tally]:
        """The codes of `values`, which are a part of a tensor with these `ends`."""
        if self.is_cast:
            stored = Operand.empty(Form.dense(self.codes, values.shape))
            return stored, transfer(values, stored, _SATURATE, is_fresh=True)
        quantizer = self._quantizer(values.shape, values.dtype)
        if ends and self._is_uniform and not (self.search or self.percentile):
            both = np.array(ends, values.dtype.numpy, ndmin=len(values.shape))
            quantizer = quantizer.after(quantizer.measure(Operand.of(both)))
        while quantizer.needs_pass():
            quantizer = quantizer.after(quantizer.measure(values))
        stored = quantizer.destination()
        return stored, quantizer.encode(values, stored)

    def encode_like(self, base: Operand, values: Operand) -> Operand:
        if self.is_cast:
            return self.encode(values, None)[0]
        like = QuantizeOptions(like=Coding(base.dtype, base.shape, base.scaling))
        return plan_quantizer(like, values.shape, values.dtype, is_counted=True)(values)

    @property
    def _is_uniform(self) -> bool:
        """Whether all values share one scale, or have none."""
        return self.to not in RECIPES and self.axis is None and self.block is None

    def _quantizer(self, shape: Shape, source: DType) -> Quantizer:
        options = QuantizeOptions(
            self.to, self.axis, self.block, percentile=self.percentile, search=self.search
        )
        return plan_quantizer(options, shape, source, is_counted=True)


_FOR_ANY = (
    *(Candidate(to, is_cast=True) for to in ("float32", "float16", "bfloat16", "e4m3", "e5m2")),
    *map(Candidate, ("e4m3", "int8", "uint8")),
    *(Candidate(to, block=block) for to in ("int4", "uint4") for block in (32, 128)),
    *(Candidate(to, block=32) for to in ("int8", "uint2")),
    *map(Candidate, ("mxfp8", "mxint8", "mxfp6", "mxfp6_e3m2", "nvfp4", "mxfp4")),
)
_FOR_MATRICES = tuple(Candidate(to, axis=0) for to in ("int8", "int4"))
_FOR_WHOLE_NUMBERS = ("uint4", "int4", "uint8", "int8", "uint16", "int16", "int32")


def plain_integers(whole_range: tuple[float, float] | None) -> list[Candidate]:
    """The narrowest integer type, if any, that holds whole numbers within a range as they are."""
    if whole_range is None:
        return []
    types, (low, high) = map(dtypes.dtype, _FOR_WHOLE_NUMBERS), whole_range
    fitting = [each.name for each in types if each.min <= low and high <= each.max]
    return [Candidate(to, is_cast=True) for to in fitting[:1]]


def candidates(
    tensors: Sequence[StoredTensor],
    whole_range: tuple[float, float] | None,
    *,
    is_channels_last: bool,
) -> list[Candidate]:
    """Those for weights that are no wider than the tensors."""
    has_rows = all(len(each.shape) > 1 for each in tensors)
    chosen = [*plain_integers(whole_range), *_FOR_ANY, *_FOR_MATRICES * has_rows]
    has_filters = any(len(each.shape) > 2 and each.shape[-1] < 16 for each in tensors)
    if has_rows and has_filters and not is_channels_last:
        # A filter's last axis is too short for a block, so blocks go along its input channels.
        chosen = [
            each._replace(axis=1) if each.block or each.to in RECIPES else each for each in chosen
        ]
    most_bits = max(each.dtype.bits for each in tensors)
    return [each for each in chosen if each.codes.bits <= most_bits]
