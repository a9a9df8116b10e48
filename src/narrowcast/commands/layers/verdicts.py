"""Judging a convolution's outputs: floats by the accuracy rule, and integers by equality.

The reference is slow, so a huge layer is checked against it only on some pieces: an even
spread, the borders, and every piece in which the contestants disagree with one another.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.casting import Cast
from narrowcast.commands.layers.samples import LayerSample
from narrowcast.comparison import Tolerance, as_sides, compare_operands
from narrowcast.convolution import allowed_error
from narrowcast.dtypes import DType
from narrowcast.layout import Shape, unravel

# The reference takes about a second for a sample this large, and tens of megabytes for a piece.
SAMPLE_MULTIPLIES = 1 << 32
PIECE_MULTIPLIES = 1 << 28
PIECE_OUTPUTS = 1 << 21

_to_float64 = Cast("float64")


class Piece(NamedTuple):
    """Whole rows of the output, so that it holds the left and right borders."""

    images: slice
    rows: slice

    def of(self, output: Any) -> Any:
        return output[self.images, :, self.rows]


class WorstOutput(NamedTuple):
    position: Shape
    actual: float
    expected: float
    allowed: float

    def __str__(self) -> str:
        rule = f"it may be off by {self.allowed:.3g}" if self.allowed else "they must be equal"
        return f"output {self.position} is {self.actual:.9g}, not {self.expected:.9g}, and {rule}"


@dataclass
class Verdict:
    max_error: float = 0.0
    share_of_allowed: float = 0.0
    """The largest error, as a share of what the rule allows that output."""
    worst: WorstOutput | None = None
    is_sampled: bool = False

    @property
    def is_right(self) -> bool:
        return self.share_of_allowed <= 1

    def __str__(self) -> str:
        return "Accept" if self.is_right else "Wrong Answer"

    def see(self, piece: Piece, actual: Any, expected: NDArray[Any], allowed: NDArray[Any]) -> None:
        errors = np.nan_to_num(abs(_to_float64(actual) - expected), nan=np.inf, posinf=np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.where(errors > 0, errors / allowed, 0)
        self.max_error = max(self.max_error, float(errors.max()))
        image, channel, row, column = at = unravel(int(shares.argmax()), shares.shape)
        if shares[at] > self.share_of_allowed:
            position = image + piece.images.start, channel, row + piece.rows.start, column
            self.share_of_allowed = float(shares[at])
            self.worst = WorstOutput(
                position, float(actual[at]), float(expected[at]), float(allowed[at])
            )


def judge(sample: LayerSample, outputs: Mapping[str, NDArray[Any]]) -> dict[str, Verdict]:
    """The outputs are arrays of values, or of codes for an integer layer."""
    pieces = list(pieces_of(sample))
    sampled = _sampled(pieces, sample.layer.geometry.multiplies)
    verdicts = {name: Verdict(is_sampled=len(sampled) < len(pieces)) for name in outputs}
    for number, piece in enumerate(pieces):
        parts = {name: piece.of(output) for name, output in outputs.items()}
        if number in sampled or not _agree(sample, piece, list(parts.values())):
            expected, allowed = reference(sample, piece)
            for name, part in parts.items():
                verdicts[name].see(piece, part, expected, allowed)
    return verdicts


def pieces_of(sample: LayerSample) -> Iterator[Piece]:
    geometry = sample.layer.geometry
    batch, filters, height, width = geometry.output_shape
    outputs = min(PIECE_OUTPUTS, PIECE_MULTIPLIES // geometry.window.terms)
    rows = max(outputs // (filters * width), 1)
    images = max(rows // height, 1)
    for image, row in itertools.product(range(0, batch, images), range(0, height, rows)):
        yield Piece(slice(image, min(image + images, batch)), slice(row, min(row + rows, height)))


def reference(sample: LayerSample, piece: Piece) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """A piece's exact outputs, and how far off each may be once it is rounded to the type."""
    x, padding = _inputs(sample, piece)
    layer = sample.conv(algorithm="reference", padding=padding)
    if sample.dtype.is_integer:
        codes = layer(x).codes
        return codes, np.zeros(codes.shape)
    expected, allowed = layer(_to_float64(x)), _allowed(sample, piece)
    return expected, allowed + one_rounding(abs(expected) + allowed, sample.dtype)


def _inputs(sample: LayerSample, piece: Piece) -> tuple[Any, tuple[tuple[int, int], ...]]:
    """The rows of the input that a piece reads, and the padding that stands for the rest."""
    geometry = sample.layer.geometry
    window, height = geometry.window, geometry.size[0]
    first = piece.rows.start * window.stride[0] - geometry.padding[0][0]
    count = (piece.rows.stop - piece.rows.start - 1) * window.stride[0] + window.reach[0]
    start, stop = (min(max(row, 0), height) for row in (first, first + count))
    before = min(max(start - first, 0), count)
    padding = (before, count - before - (stop - start)), geometry.padding[1]
    return sample.x[piece.images, :, start:stop], padding


def _allowed(sample: LayerSample, piece: Piece) -> NDArray[np.float64]:
    x, padding = _inputs(sample, piece)
    options = sample.layer.options | {"padding": padding}
    return allowed_error(x, sample.weight, sample.bias, **options)


def one_rounding(magnitude: NDArray[np.float64], dtype: DType) -> NDArray[np.float64]:
    """The rule covers rounding to float32, but not to a narrower type."""
    if dtype.bits >= 32:
        return np.zeros(())
    return np.maximum(magnitude * dtype.eps, dtype.smallest_subnormal) / 2


def _sampled(pieces: list[Piece], multiplies: int) -> set[int]:
    """Evenly spread pieces, and the top and bottom of the first and last images."""
    step = math.ceil(multiplies / SAMPLE_MULTIPLIES)
    bands = sum(piece.images == pieces[0].images for piece in pieces)
    return {*range(0, len(pieces), step), bands - 1, len(pieces) - bands, len(pieces) - 1}


def _agree(sample: LayerSample, piece: Piece, parts: list[Any]) -> bool:
    """Whether every contestant is within the rule of the first. One alone proves nothing."""
    if len(parts) < 2:
        return False
    tolerance = Tolerance(atol=0)
    if sample.dtype.is_float:
        rounding = sample.dtype.eps * (sample.dtype.bits < 32)
        tolerance = Tolerance(rtol=rounding, atol=float(_allowed(sample, piece).min()))
    return all(compare_operands(*as_sides(part, parts[0]), tolerance) for part in parts[1:])
