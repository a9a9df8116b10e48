"""The scale search: fitting `level * scale + offset` to blocks of values, by least squares.

Each vector lane holds one block, so nothing crosses lanes, and a block's result is the same at any
vector width. A candidate scale rounds the values to levels. Three sums over those levels then give
both the best scale and offset for them, and the error, with no second look at the values.

No step is fused, since a CPU without that instruction would choose other scales. Squares of the
values must neither overflow nor vanish: a candidate whose error is NaN never wins.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from narrowcast.jit import (
    Pointer,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    minimum,
    select,
    stack,
)
from narrowcast.jit.vector import Value
from narrowcast.quantization.levels import Levels

# Values in one turn of a loop. Each has its own running sums, which hides the latency of adding.
UNROLL = 2


class Fit(NamedTuple):
    scale: Vector
    offset: Vector
    error: Vector
    """The weighted squared error, less the weighted sum of squares, which no fit changes."""


class FitSums(NamedTuple):
    """Weighted sums over a block, once its values are rounded to levels."""

    level: Vector
    level_squared: Vector
    level_times_value: Vector


class Best:
    """In each lane, the first of the candidates with the least error, and what came with it."""

    def __init__(self, error: Vector, *kept: Vector) -> None:
        self._error, self._kept = Variable(error), [Variable(each) for each in kept]

    def offer(self, error: Vector, *kept: Vector) -> None:
        is_better = error < self._error.value
        for variable, new in zip((self._error, *self._kept), (error, *kept), strict=True):
            variable.value = select(is_better, new, variable.value)

    @property
    def error(self) -> Vector:
        return self._error.value

    @property
    def kept(self) -> list[Vector]:
        return [variable.value for variable in self._kept]


class BlockFitter:
    """Value i of every lane's block lies at `values + i * lanes`, and its weight likewise.

    `size` is a multiple of `UNROLL`. With no `weights`, every value counts the same.
    """

    def __init__(
        self, levels: Levels, values: Pointer, weights: Pointer | None, size: Value, lanes: int
    ) -> None:
        self.levels, self._values, self._weights = levels, values, weights
        self._size, self._lanes = size, lanes
        self.zero = constant(0, values.type, lanes)
        low, high = Variable(values.load(lanes)), Variable(values.load(lanes))
        for index in loop(size):
            value = (values + index * lanes).load(lanes)
            low.value, high.value = minimum(value, low.value), maximum(value, high.value)
        self.low, self.high = low.value, high.value
        self.total_weight, self.total_value = self.total(
            lambda value, weigh: (weigh(self.zero + 1), weigh(value)), 2
        )

    def total(
        self, terms: Callable[[Vector, Callable[[Vector], Vector]], Sequence[Vector]], count: int
    ) -> list[Vector]:
        """Sum each of the `count` results of `terms(value, weigh)` over the block."""
        running = [[Variable(self.zero) for _ in range(count)] for _ in range(UNROLL)]
        for start in loop(0, self._size, UNROLL):
            for step, sums in enumerate(running):
                at = (start + step) * self._lanes
                found = terms((self._values + at).load(self._lanes), self._weigher(at))
                for partial, term in zip(sums, found, strict=True):
                    partial.value += term
        return [
            sum((partial.value for partial in rest), first.value)
            for first, *rest in zip(*running, strict=True)
        ]

    def sums(self, inverse: Vector, shift: Vector | None = None) -> FitSums:
        """The sums for the levels nearest to `value * inverse + shift`."""

        def terms(value: Vector, weigh: Callable[[Vector], Vector]) -> Sequence[Vector]:
            scaled = value * inverse
            level = self.levels.nearest(scaled if shift is None else scaled + shift)
            weighted = weigh(level)
            return weighted, weighted * level, weighted * value

        return FitSums(*self.total(terms, 3))

    def error(self, sums: FitSums, scale: Vector, offset: Vector | None = None) -> Vector:
        """The error, as `Fit` has it, of the summed levels under any scale and offset."""
        error = scale * (scale * sums.level_squared - 2 * sums.level_times_value)
        if offset is None:
            return error
        cross = scale * sums.level - self.total_value
        return error + offset * (offset * self.total_weight + 2 * cross)

    def error_of(self, scale: Vector, offset: Vector | None = None) -> Vector:
        """The error, as `Fit` has it, when the levels are chosen against this scale and offset."""
        inverse = reciprocal(scale)
        return self.error(
            self.sums(inverse, None if offset is None else -offset * inverse), scale, offset
        )

    def covering_scale(self, *, is_negative: bool = False) -> Vector:
        """The scale nearest to zero that clips nothing, for levels on both sides of zero."""
        low, high = self.levels.low, self.levels.high
        if is_negative:
            return minimum(self.high / low, self.low / high)
        return maximum(self.high / high, self.low / low)

    def fit_scale(self, start: Vector, stretches: Sequence[float]) -> Fit:
        """Try the levels of each scale `start / stretch`. The result has the sign of `start`."""
        best, inverse = Best(self.zero + float("inf"), start), reciprocal(start)
        for (stretch,) in self.each([(stretch,) for stretch in stretches]):
            sums = self.sums(inverse * stretch)
            scale = sums.level_times_value / sums.level_squared
            best.offer(-scale * sums.level_times_value, scale)
        return Fit(best.kept[0], self.zero, best.error)

    def fit_scale_and_offset(
        self, margins: Sequence[tuple[float, float]], *, max_offset: float | None = None
    ) -> Fit:
        """Try each pair of margins: how far the lowest and highest values pass the end levels."""
        low = self.low if max_offset is None else minimum(self.low, max_offset)
        steps, per_width = self.levels.high - self.levels.low, reciprocal(self.high - low)
        scale = (self.high - low) / steps
        best = Best(self.zero + float("inf"), scale, low - scale * self.levels.low)
        for below, above in self.each(margins):
            inverse = (below + above + steps) * per_width
            fit = self.solve(
                self.sums(inverse, self.levels.low - below - low * inverse), max_offset
            )
            best.offer(fit.error, fit.scale, fit.offset)
        scale, offset = best.kept
        return Fit(scale, offset, best.error)

    def refined(self, fit: Fit, max_offset: float | None = None) -> Fit:
        """Round to levels under this scale and offset, and fit those in turn."""
        best, inverse = Best(fit.error, fit.scale, fit.offset), reciprocal(fit.scale)
        again = self.solve(self.sums(inverse, -fit.offset * inverse), max_offset)
        best.offer(again.error, again.scale, again.offset)
        scale, offset = best.kept
        return Fit(scale, offset, best.error)

    def solve(self, sums: FitSums, max_offset: float | None = None) -> Fit:
        """The best scale and offset for these levels. The error is NaN if all are one level."""
        level, squared, product = sums
        determinant = self.total_weight * squared - level * level
        inverse = 1 / select(determinant > 0, determinant, float("nan"))
        scale = (self.total_weight * product - self.total_value * level) * inverse
        offset = (squared * self.total_value - level * product) * inverse
        if max_offset is not None:
            scale = select(offset > max_offset, (product - max_offset * level) / squared, scale)
            offset = select(offset > max_offset, max_offset, offset)
        return Fit(scale, offset, self.error(sums, scale, offset))

    def each(self, rows: Sequence[Sequence[float]]) -> Iterator[list[Vector]]:
        """Loop over rows of constants at run time, so that the body is emitted once."""
        numbers, width = [number for row in rows for number in row], len(rows[0])
        table = stack(self._values.type, len(numbers))
        table.store(constant(numbers, table.type))
        for at in loop(0, len(numbers), width):
            yield [table[at + column].broadcast(self._lanes) for column in range(width)]

    def _weigher(self, at: Vector) -> Callable[[Vector], Vector]:
        if self._weights is None:
            return lambda term: term
        weight = (self._weights + at).load(self._lanes)
        return lambda term: weight * term


def reciprocal(scale: Vector) -> Vector:
    """1 / scale, or 0 for a scale of 0, which then puts every value on the level nearest 0."""
    return select(scale == 0, 0, 1 / scale)
