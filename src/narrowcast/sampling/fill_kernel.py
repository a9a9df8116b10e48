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
from narrowcast.sampling.samplers import PARAMETERS, Draw, Sampler, is_under
from narrowcast.walk.storing import encode_real
from narrowcast.walk.tile import Port, Span, Tile, body

# The most lanes in a span.
WIDEST = 64


class Steps(NamedTuple):
    """What the kernel does for each element."""

    sampler: Sampler
    rounding: Rounding = "nearest_even"
    is_bounded: bool = False
    """Draw again if the stored value is not from `Header.least` to `Header.greatest`."""
    is_nonzero: bool = False
    is_sparse: bool = False
    keeps_infinity: bool = False
    """An infinity is meant as one, and is not just a value too large to saturate."""


class Header:
    """The 64-bit words that come before the sampler's parameters, and its table after those."""

    MOST_ATTEMPTS, DENSITY, LEAST, GREATEST, WORDS = range(5)


@body
def sample(
    tile: Tile, *, steps: Steps, destination: Port, index: Port, key: Port, words: Port
) -> Vector:
    """Return whether some element was rejected every time. The address of `key` is the key."""
    element = _Element(tile, steps, destination, key, words)
    for span in tile.spans():
        span.store(destination, element.codes(span, index))
    return element.has_failed.value


class _Element:
    def __init__(self, tile: Tile, steps: Steps, destination: Port, key: Port, words: Port) -> None:
        self._steps, self._target = steps, destination
        self._key = tile.pointer(key).address().to(U64)
        start = tile.pointer(words).view(U64)
        self._words = [start[at] for at in range(Header.WORDS + PARAMETERS)]
        self._table = start + len(self._words)
        self.has_failed = Variable(constant(0, MASK))

    def codes(self, span: Span, index: Port) -> Vector:
        parameters = self._words[Header.WORDS :]
        draw = Draw(self._key, span.positions(index), constant(0, U64), parameters, self._table)
        codes, is_rejected = self._attempt(span, draw)
        if is_rejected is not None:
            codes = self._try_again(span, draw, codes, is_rejected & span.is_live)
        if not self._steps.is_sparse:
            return codes
        chance = random_words(self._key, draw.positions, Purpose.THINNING)
        zero = encode_real(span, constant(0, F32, span.lanes), self._target, Rounder()).codes
        return select(is_under(chance, self._words[Header.DENSITY]), codes, zero)

    def _try_again(self, span: Span, draw: Draw, first: Vector, is_rejected: Vector) -> Vector:
        codes, is_pending, attempt = Variable(first), Variable(is_rejected), Variable(draw.attempt)
        limit = select(self.has_failed.value, 0, self._words[Header.MOST_ATTEMPTS])
        with loop_while(lambda: any_lane(is_pending.value) & (attempt.value < limit)):
            attempt.value += 1
            again, is_rejected_again = self._attempt(span, draw._replace(attempt=attempt.value))
            assert is_rejected_again is not None
            codes.value = select(is_pending.value, again, codes.value)
            is_pending.value &= is_rejected_again
        self.has_failed.value |= any_lane(is_pending.value)
        return codes.value

    def _attempt(self, span: Span, draw: Draw) -> tuple[Vector, Vector | None]:
        steps, destination = self._steps, self._target
        value, is_rejected = steps.sampler.sample(draw)
        codes = value if steps.sampler.gives_codes else self._round(span, draw, value)
        rejections = [] if is_rejected is None else [is_rejected]
        stored = span.apply_scales(decode(codes, destination.dtype), destination)
        if steps.is_nonzero:
            rejections.append(stored == 0)
        if steps.is_bounded:
            least, greatest = (self._words[at].view(F64) for at in (Header.LEAST, Header.GREATEST))
            rejections += [stored.to(F64) < least, stored.to(F64) > greatest]
        return codes, functools.reduce(operator.or_, rejections) if rejections else None

    def _round(self, span: Span, draw: Draw, value: Vector) -> Vector:
        rounder, destination = Rounder(self._steps.rounding), self._target
        if rounder.mode == "stochastic":
            noise = random_words(self._key, draw.positions, Purpose.ROUNDING, draw.attempt)
            rounder = Rounder(rounder.mode, noise)
        precision = FLOAT64 if destination.scaling and value.type != F32 else None
        codes = encode_real(span, value, destination, rounder, "saturate", precision).codes
        if self._steps.keeps_infinity:
            return select(value.is_finite(), codes, encode(value, destination.dtype).codes)
        return codes
