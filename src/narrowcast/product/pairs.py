"""Three float products in two multiplications, for cores whose adders sit idle beside the FMAs.

Winograd's inner product of 1968 rests on

    x1 w1 + x2 w2 = (x1 + w2)(x2 + w1) - x1 x2 - w1 w2

The last two terms, the surpluses, are summed once for each row and once for each column. Of every
three words we pair the first two and multiply the third as usual. That is two additions and two
FMAs, which Zen 5 issues in one cycle.

Since inputs are added to weights, both are first scaled by powers of two to a like size. Each row's
largest input then lies in [1, 2), so the error can be bounded from the weights alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import F32, Pointer, minimum
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.records import Address, read
from narrowcast.product.epilogues import BiasAndClamp, BiasedRows, FinishedTile
from narrowcast.product.summation import Summation
from narrowcast.product.tiles import RegisterTile, Sums

TRIPLE = 3
# A little over the usual chunk, so that 256 words with their padding are still one.
SUMMATION = Summation(chunk_words=264, unit_words=TRIPLE)

# The mean magnitudes, as powers of two, to which a column's weights may be scaled.
_MEAN_EXPONENTS = np.arange(-2, 5)
_ROUNDOFF = 2.0**-24


@dataclass(frozen=True)
class PairedPanels:
    """Plain panels, whose words are taken three at a time."""

    block_words = TRIPLE

    def block_bytes(self, tile: RegisterTile) -> int:
        return TRIPLE * tile.row_bytes

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        firsts, seconds = tile.load_row(block), tile.load_row(block + tile.row_bytes)
        for source, row_sums in zip(inputs, sums, strict=True):
            x1, x2 = (source.view(F32)[word].broadcast(tile.lanes) for word in range(2))
            for total, w1, w2 in zip(row_sums, firsts, seconds, strict=True):
                total.value = multiply_add(x1 + w2, x2 + w1, total.value)
        thirds = [source + 2 * F32.bytes for source in inputs]
        tile.accumulate(sums, thirds, tile.load_row(block + 2 * tile.row_bytes))


class PairedRows(NamedTuple):
    output: BiasedRows
    row_terms: Address
    """For each row, its scale and its sum of x1 x2."""
    column_scales: Address
    column_starts: Address
    """Minus each column's sum of w1 w2."""


@dataclass(frozen=True)
class Unpairing:
    """Takes away the surplus and the scales, and goes on as `BiasAndClamp`. Takes `PairedRows`."""

    def bias(self, arguments: Pointer) -> Pointer | None:
        starts: Pointer = read(PairedRows, arguments).column_starts
        return starts

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        paired, tile = read(PairedRows, arguments), finished.tile
        scales, biases = (
            tile.load_row(each.view(F32) + finished.first_column)
            for each in (paired.column_scales, paired.output.bias)
        )
        for each, row_sums in enumerate(finished.sums):
            terms = paired.row_terms.view(F32) + 2 * minimum(
                finished.first_row + each, finished.last_row
            )
            row_scale, surplus = (terms[word].broadcast(tile.lanes) for word in range(2))
            for total, scale, bias in zip(row_sums, scales, biases, strict=True):
                total.value = multiply_add((total.value - surplus) * row_scale, scale, bias)
        BiasAndClamp().finish(arguments, finished)


class ScaledColumns(NamedTuple):
    weights: NDArray[np.float32]
    scales: NDArray[Any]
    starts: NDArray[Any]


def scale_columns(weights: NDArray[np.float32], tolerance: float) -> ScaledColumns | None:
    """For columns x words, in whole triples. None if some input could break the accuracy rule."""
    with np.errstate(all="ignore"):
        magnitudes = np.abs(weights)
        means = magnitudes.mean(1, dtype=np.float64)
        is_live = means != 0
        exponents = np.frexp(means)[1]
        errors = _worst_errors(np.ldexp(magnitudes, -exponents[:, None]))
        exponents -= _MEAN_EXPONENTS[errors.argmin(0)]
        scales = np.ldexp(np.float32(is_live), exponents)
        is_safe = (errors.min(0) <= tolerance) & (scales > 0) & np.isfinite(scales)
    if not is_safe[is_live].all():
        return None
    scaled = np.ldexp(weights, -exponents[:, None])
    surplus = np.einsum("ij,ij->i", scaled[:, ::TRIPLE], scaled[:, 1::TRIPLE], dtype=np.float64)
    return ScaledColumns(scaled, scales, -surplus)


def _worst_errors(magnitudes: NDArray[np.float32]) -> NDArray[Any]:
    """For each further scaling and each column, the most that error / (M sum|w|) can be.

    With M the largest input, a triple adds at most (M + |w1|)(M + |w2|) + M |w3| to the sum, and
    costs that much roundoff for each rounding that it goes through. This holds to first order.
    """
    words = magnitudes.shape[1]
    in_chunk, in_total = SUMMATION.roundings(1, words)[::TRIPLE].T
    # Besides the FMAs and the chunks: two in the pair, the two surpluses, and the bias.
    roundings = (in_chunk * 2 // TRIPLE + in_total + 5).astype(np.float32)
    pairs = magnitudes[:, ::TRIPLE] * magnitudes[:, 1::TRIPLE]
    # The surpluses have roundings too: a row's in lanes of at least four, a column's in the total.
    squared = roundings.sum() + words / TRIPLE * (words / TRIPLE / 4 + 6)
    linear = np.einsum("ij,j->i", magnitudes, roundings.repeat(TRIPLE))
    paired = np.einsum("ij,j->i", pairs, roundings + np.float32(in_total.max() + 2))
    # Only the ratio of the weights to M matters, and the error is convex in it.
    ratios = 2.0 ** (_MEAN_EXPONENTS[:, None] - np.arange(2)[:, None, None])
    worst = (squared / ratios + linear + paired * ratios).max(0)
    return np.asarray(worst * _ROUNDOFF / magnitudes.sum(1))
