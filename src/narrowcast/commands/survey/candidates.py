"""The formats that a survey tries, each as the options of the command that would write it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import call
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps.rules import why_unsearchable
from narrowcast.dtypes import BINARY, DType
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization import RECIPES, QuantizeOptions, Quantizer, plan_quantizer
from narrowcast.walk.transfer import DECODING, transfer
from narrowcast.walk.transfer_kernel import Rules

_SATURATE = Rules(overflow="saturate", is_counted=True)


class Candidate(NamedTuple):
    to: str
    is_cast: bool = False
    axis: int | None = None
    block: int | None = None

    @property
    def codes(self) -> DType:
        return RECIPES[self.to].codes if self.to in RECIPES else dtypes.dtype(self.to)

    @property
    def name(self) -> str:
        if self.is_cast or self.to in RECIPES:
            return self.to
        by_axis = {None: "one scale", 0: "by row", 1: "by column"}[self.axis]
        return f"{self.to}, {f'blocks of {self.block}' if self.block else by_axis}"

    @property
    def command(self) -> str:
        name = "convert" if self.is_cast else "quantize"
        return call(name, to=self.to, axis=self.axis, block=self.block)

    def search_on_codes(self, metric: str, least: float) -> str | None:
        """The metric by which an index, which never reads scales, can search the codes."""
        if self.codes is BINARY:
            return "hamming"
        # An unsigned type shifts negative data by a zero point.
        is_shifted = least < 0 and not (self.is_cast or self.codes.is_signed)
        scale_count = 1 if self._is_uniform else 2
        return None if why_unsearchable(scale_count, is_shifted, metric) else metric

    def nbytes(self, shape: Shape, source: DType) -> int:
        """With the scales."""
        if self.is_cast:
            return self.codes.nbytes(Form.dense(self.codes, shape).size)
        shape = shape or (1,)  # A block needs an axis.
        parts = self._quantizer(shape, source).recipe.form(shape).parts
        return sum(part.dtype.nbytes(part.size) for part in parts)

    def round_trip(
        self, values: Operand, decoded: Operand, ends: tuple[float, float] | None
    ) -> Tally:
        """Fill `decoded` with what becomes of `values`, a part of a tensor with these `ends`."""
        if self.is_cast:
            stored = Operand.empty(Form.dense(self.codes, values.shape))
            tally = transfer(values, stored, _SATURATE, is_fresh=True)
        else:
            quantizer = self._quantizer(values.shape, values.dtype)
            if ends and self._is_uniform:
                both = np.array(ends, values.dtype.numpy, ndmin=len(values.shape))
                quantizer = quantizer.after(quantizer.measure(Operand.of(both)))
            while quantizer.needs_pass():
                quantizer = quantizer.after(quantizer.measure(values))
            stored = quantizer.destination()
            tally = quantizer.encode(values, stored)
        transfer(stored, decoded, DECODING, is_fresh=True)
        return tally

    @property
    def _is_uniform(self) -> bool:
        """Whether all values share one scale, or have none."""
        return self.to not in RECIPES and self.axis is None and self.block is None

    def _quantizer(self, shape: Shape, source: DType) -> Quantizer:
        options = QuantizeOptions(self.to, self.axis, self.block)
        return plan_quantizer(options, shape, source, is_counted=True)


_FOR_ANY = (
    *(Candidate(to, is_cast=True) for to in ("float32", "float16", "bfloat16", "e4m3", "e5m2")),
    *map(Candidate, ("e4m3", "int8", "uint8")),
    *(Candidate(to, block=block) for to in ("int4", "uint4") for block in (32, 128)),
    *(Candidate(to, block=32) for to in ("int8", "uint2")),
    *map(Candidate, ("mxfp8", "mxint8", "mxfp6", "mxfp6_e3m2", "nvfp4", "mxfp4")),
)
_FOR_MATRICES = tuple(Candidate(to, axis=0) for to in ("int8", "int4"))
_FOR_VECTORS = (
    *(Candidate(to, axis=1) for to in ("uint8", "uint4")),
    *map(Candidate, ("int4", "uint4", "binary")),
)
_FOR_WHOLE_NUMBERS = ("uint4", "int4", "uint8", "int8", "uint16", "int16", "int32")


def candidates(
    tensors: Sequence[StoredTensor], *, is_vectors: bool, whole_range: tuple[float, float] | None
) -> list[Candidate]:
    """Those no wider than the tensors. Whole numbers within a range may fit a plain integer."""
    has_rows = all(len(each.shape) > 1 for each in tensors)
    chosen = [*_FOR_ANY, *_FOR_MATRICES * has_rows, *_FOR_VECTORS * is_vectors]
    if whole_range:
        low, high = whole_range
        types = map(dtypes.dtype, _FOR_WHOLE_NUMBERS)
        fitting = [each.name for each in types if each.min <= low and high <= each.max]
        chosen[:0] = [Candidate(to, is_cast=True) for to in fitting[:1]]
    if has_rows and any(len(each.shape) > 2 and each.shape[-1] < 16 for each in tensors):
        # A filter's last axis is too short for a block, so blocks go along its input channels.
        chosen = [
            each._replace(axis=1) if each.block or each.to in RECIPES else each for each in chosen
        ]
    most_bits = max(each.dtype.bits for each in tensors)
    return [each for each in chosen if each.codes.bits <= most_bits]
