"""Exact percentiles by histogram. Each pass narrows the keys in which a rank can lie."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type
from narrowcast.jit import I64, U32, Type, loop, plan_cache, select, stack, when
from narrowcast.jit.lanes import any_lane
from narrowcast.jit.records import Table, Word, as_word, as_words
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization.block_extremes import key_type, keys_of
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body
from narrowcast.walk.walk import Walk

# More bins save a pass over the data, but take some 0.2 ms to clear and to sum.
_FEW_BITS, _MANY_BITS, _LARGE = 11, 16, 1 << 20


class _Bins(NamedTuple):
    """For each end, a `number` of bins of 2^`shift` keys each, from its floor up."""

    shift: Word
    number: Word
    floors: Table[Word]


class PercentileSearch(NamedTuple):
    """A radix selection of one key for each end of the range.

    The wanted key is one of the 2^`open_bits` that start at `floors`, and `skips` values in that
    span are larger than it.
    """

    extremes: NDArray[Any]
    floors: tuple[int, ...]
    skips: tuple[int, ...]
    open_bits: int
    bits_a_pass: int

    @classmethod
    def start(cls, extremes: NDArray[Any], size: int, percentile: float) -> PercentileSearch:
        """With two ends, each clips half of the values that the percentile leaves out."""
        ends = len(extremes)
        skip = math.floor(size * (100 - Fraction(str(percentile))) / 100 / ends)
        bits_a_pass = _MANY_BITS if size > _LARGE else _FEW_BITS
        open_bits = 8 * extremes.itemsize if skip else 0
        floors = (0,) * ends if skip else tuple(extremes.ravel().tolist())
        return cls(extremes, floors, (skip,) * ends, open_bits, bits_a_pass)

    @property
    def _shift(self) -> int:
        return max(self.open_bits - self.bits_a_pass, 0)

    def histograms(self, source: Operand) -> NDArray[np.int64]:
        """One for each end. Those of chunks add up."""
        ends, bins = len(self.floors), 1 << (self.open_bits - self._shift)
        walk = _plan(source.form, ends, bins)
        counts = np.zeros((walk.threads, ends, bins + 1), np.int64)
        limits = as_words(_Bins(self._shift, bins, [as_word(floor) for floor in self.floors]))
        walk.run(*source.addresses, limits, counts)
        total: NDArray[np.int64] = counts[..., :bins].sum(axis=0)
        return total

    def narrowed(self, counts: NDArray[np.int64]) -> PercentileSearch:
        floors, skips = [], []
        for floor, skip, histogram in zip(self.floors, self.skips, counts, strict=True):
            from_top = np.cumsum(histogram[::-1])
            place = int(np.searchsorted(from_top, skip, side="right"))
            bin = len(histogram) - 1 - place
            floors.append(floor + (bin << self._shift))
            skips.append(skip - int(from_top[place] - histogram[bin]))
        return self._replace(floors=tuple(floors), skips=tuple(skips), open_bits=self._shift)

    def result(self) -> NDArray[Any]:
        """The keys found, or the true extremes if clipping would leave no range at all."""
        keys = np.array(self.floors, self.extremes.dtype).reshape(self.extremes.shape)
        # A value's two keys add up to all ones, and so, but for 1, do those of 0.0 and -0.0.
        width = sum(self.floors) - (int(np.iinfo(keys.dtype).max) if len(keys) == 2 else 0)
        return keys if width >= len(keys) else self.extremes


@plan_cache
def _plan(source: Form, ends: int, bins: int) -> Walk:
    operands = {
        "source": Access(source),
        "limits": Access.of_record(),
        "counts": Access.of_record(ends * (bins + 1)),
    }
    options = {"key": code_type(key_type(source)), "ends": ends}
    return Walk(_count, source.shape, operands, options, nanoseconds=0.5)


@body
def _count(tile: Tile, *, source: Port, limits: Port, counts: Port, key: Type, ends: int) -> None:
    """Keys outside the range go to one more bin, which saves a branch for each."""
    given = tile.record(_Bins, limits)
    shift, bins = given.shift.to(key), given.number.to(key)
    floors = [given.floors[end].to(key) for end in range(ends)]
    places = stack(U32, tile.lanes)
    for span in tile.spans():
        for end, keys in enumerate(keys_of(span, source, key, ends)):
            bin = (keys - floors[end]) >> shift
            is_inside = (bin < bins) & span.is_live
            with when(any_lane(is_inside)):
                histogram = tile.pointer(counts).view(I64) + end * (bins.to(I64) + 1)
                places.store(select(is_inside, bin, bins).to(U32))
                for lane in loop(tile.lanes):
                    histogram[places[lane]] += 1
