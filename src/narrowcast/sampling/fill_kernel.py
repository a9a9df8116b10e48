"""The one kernel of sampling: draw, round, reject and thin out, in a single pass."""

import functools
import operator
from typing import NamedTuple

from narrowcast.codec.decoder import decode
from narrowcast.codec.encoder import encode
from narrowcast.codec.philox import Purpose, random_words
from narrowcast.codec.rounding import Rounder, Rounding
from narrowcast.dtypes import FLOAT64
from narrowcast.jit import F32, F64, MASK, U64, Variable, Vector, constant, loop_while, select
from narrowcast.jit.lanes import any_lane
from narrowcast.jit.records import Address, Float, Quad, Word
from narrowcast.sampling.samplers import Draw, Sampler, is_under
from narrowcast.walk.storing import encode_real
from narrowcast.walk.tile import Port, Span, Tile, body

# The most lanes in a span.
WIDEST = 64


class Steps(NamedTuple):
    """What the kernel does for each element."""

    sampler: Sampler
    rounding: Rounding = "nearest_even"
    is_bounded: bool = False
    """Draw again if the stored value is not from `least` to `greatest`."""
    is_nonzero: bool = False
    is_sparse: bool = False
    keeps_infinity: bool = False
    """The caller asked for an infinity, so it is stored as one, and not saturated."""


class FillParameters(NamedTuple):
    most_attempts: Word
    density: Word
    """As a `threshold`."""
    least: Float
    greatest: Float
    numbers: Quad
    """The sampler's own: each the bits of an integer or of a float64."""
    table: Address


@body
def sample(
    tile: Tile, *, steps: Steps, destination: Port, index: Port, key: Port, parameters: Port
) -> Vector:
    """Return whether some element was rejected every time."""
    element = _Element(steps, destination, tile.word(key), tile.record(FillParameters, parameters))
    for span in tile.spans():
        span.store(destination, element.codes(span, index))
    return element.has_failed.value


class _Element:
    def __init__(self, steps: Steps, destination: Port, key: Vector, given: FillParameters) -> None:
        self._steps, self._destination, self._key, self._given = steps, destination, key, given
        self.has_failed = Variable(constant(0, MASK))

    def codes(self, span: Span, index: Port) -> Vector:
        numbers = [word.to(U64) for word in self._given.numbers]
        draw = Draw(self._key, span.positions(index), constant(0, U64), numbers, self._given.table)
        codes, is_rejected = self._attempt(span, draw)
        if is_rejected is not None:
            codes = self._try_again(span, draw, codes, is_rejected & span.is_live)
        if not self._steps.is_sparse:
            return codes
        chance = random_words(self._key, draw.positions, Purpose.THINNING)
        zero = encode_real(span, constant(0, F32, span.lanes), self._destination, Rounder()).codes
        return select(is_under(chance, self._given.density), codes, zero)

    def _try_again(self, span: Span, draw: Draw, first: Vector, is_rejected: Vector) -> Vector:
        codes, is_pending, attempt = Variable(first), Variable(is_rejected), Variable(draw.attempt)
        limit = select(self.has_failed.value, 0, self._given.most_attempts.to(U64))
        with loop_while(lambda: any_lane(is_pending.value) & (attempt.value < limit)):
            attempt.value += 1
            again, is_rejected_again = self._attempt(span, draw._replace(attempt=attempt.value))
            assert is_rejected_again is not None
            codes.value = select(is_pending.value, again, codes.value)
            is_pending.value &= is_rejected_again
        self.has_failed.value |= any_lane(is_pending.value)
        return codes.value

    def _attempt(self, span: Span, draw: Draw) -> tuple[Vector, Vector | None]:
        steps, destination = self._steps, self._destination
        value, is_rejected = steps.sampler.sample(draw)
        codes = value if steps.sampler.gives_codes else self._round(span, draw, value)
        rejections = [] if is_rejected is None else [is_rejected]
        stored = span.apply_scales(decode(codes, destination.dtype), destination)
        if steps.is_nonzero:
            rejections.append(stored == 0)
        if steps.is_bounded:
            rejections += [
                stored.to(F64) < self._given.least,
                stored.to(F64) > self._given.greatest,
            ]
        return codes, functools.reduce(operator.or_, rejections) if rejections else None

    def _round(self, span: Span, draw: Draw, value: Vector) -> Vector:
        rounder, destination = Rounder(self._steps.rounding), self._destination
        if rounder.mode == "stochastic":
            noise = random_words(self._key, draw.positions, Purpose.ROUNDING, draw.attempt)
            rounder = Rounder(rounder.mode, noise)
        precision = FLOAT64 if destination.scaling and value.type != F32 else None
        codes = encode_real(span, value, destination, rounder, "saturate", precision).codes
        if self._steps.keeps_infinity:
            return select(value.is_finite(), codes, encode(value, destination.dtype).codes)
        return codes
