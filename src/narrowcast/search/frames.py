"""Where the vectors are moved to before they are coded. A code's error grows with its length."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit.records import Address, Float
from narrowcast.product.workspace import round_up
from narrowcast.search.metrics import HAMMING, Metric
from narrowcast.search.screens import STRETCH

# The median of this many vectors is within a sixth of a deviation of the middle of them all.
_SAMPLE = 64
# Base vectors get a centre of their own if that makes them this many times shorter.
_APART = 2


class CodingFrame(NamedTuple):
    """For one side. The proof in `coding` says what each field does."""

    center: Address
    """Like the slope, in the frame's units, and padded with zeros."""
    slope: Address
    unit: Float
    origin: Float
    balance: Float = 1
    """r in the proof."""


class CodingFrames(NamedTuple):
    base: CodingFrame
    queries: CodingFrame
    constant: float


def sample_of(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[:: -(-len(rows) // _SAMPLE)]


class Cloud:
    """A sample of one side. It takes medians, since a few long vectors would drag a mean away."""

    @np.errstate(all="ignore")  # A vector that is not finite is refused once it is searched.
    def __init__(self, rows: NDArray[Any], metric: Metric) -> None:
        self._metric, self._sample = metric, sample_of(rows).astype(np.float64)
        if metric.is_angular:
            self._sample /= np.linalg.norm(self._sample, axis=1, keepdims=True)
        self.middle = _median(self._sample)

    @np.errstate(all="ignore")
    def spread_around(self, point: NDArray[Any]) -> float:
        return float(_median(abs(self._sample - point).max(axis=1)))

    def is_apart_from(self, other: "Cloud") -> bool:
        return _APART * self.spread_around(self.middle) < self.spread_around(other.middle)

    @np.errstate(all="ignore")
    def frames(self, base_center: NDArray[Any]) -> CodingFrames:
        """With these as the queries, which the unit makes about 1."""
        if self._metric is HAMMING:  # Bits are not moved.
            still = CodingFrame(np.zeros(round_up(len(self.middle), STRETCH)), 0, unit=1, origin=0)
            return CodingFrames(still, still, 0)
        size = max(self.spread_around(self.middle), 2**-20 * abs(self.middle).max())
        unit = 2.0 ** -min(max(math.frexp(size)[1], -400), 400)
        centers = np.zeros((2, round_up(len(self.middle), STRETCH)))
        centers[:, : len(self.middle)] = base_center * unit, self.middle * unit
        centers[~np.isfinite(centers)] = 0
        if self._metric.is_product:
            slopes, constant = -centers[::-1], -(centers[0] * centers[1]).sum()
        else:
            slopes = centers - centers[::-1]
            constant = np.square(slopes[0]).sum() / 2
        origin = np.sqrt(np.square(slopes).sum(axis=1)).max() + unit * self._metric.is_angular
        base, queries = (
            CodingFrame(centers[at], slopes[at].copy(), unit, origin) for at in range(2)
        )
        return CodingFrames(base, queries, float(constant))


def _median(values: NDArray[Any]) -> Any:
    return np.sort(values, axis=0)[len(values) // 2]
