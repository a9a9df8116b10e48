"""How each distribution turns indices and random bits into values, inside the kernel.

A sampler's fields are fixed when its kernel is built. The numbers that a caller chooses are
parameters, so that one kernel serves them all.
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from narrowcast.codec.decoder import float_format
from narrowcast.codec.philox import Positions, Purpose, philox, random_words
from narrowcast.dtypes import DType
from narrowcast.jit import F32, F64, U32, U64, Pointer, Type, Vector, constant, loop, select, stack
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.lanes import interleave
from narrowcast.sampling import ranks
from narrowcast.sampling.normal import normal_pair, small_integer_to_float


class Draw(NamedTuple):
    """One attempt at a vector of elements. Those that are rejected get another."""

    key: Vector
    positions: Positions
    attempt: Vector
    parameters: Sequence[Vector]
    """64-bit words."""
    table: Pointer

    def bits(self, width: int) -> Vector:
        """32 or 64 random bits for each element."""
        first = random_words(self.key, self.positions, Purpose.SAMPLING, 2 * self.attempt)
        if width == 32:
            return first
        second = random_words(self.key, self.positions, Purpose.SAMPLING, 2 * self.attempt + 1)
        return first.to(U64) << 32 | second.to(U64)

    def numbers(self, type: Type) -> list[Vector]:
        """The parameters, as lanes of `type`."""
        return [(word.view(F64) if type.is_float else word).to(type) for word in self.parameters]

    @property
    def later_indices(self) -> Vector:
        """A fixed sequence cannot draw new bits, so another attempt takes a later element."""
        return self.positions.indices + self.attempt


class Sampler(abc.ABC):
    gives_codes: ClassVar[bool] = False
    """It picks codes, and not real values that are then rounded."""
    nanoseconds: ClassVar[float] = 0.7

    @abc.abstractmethod
    def sample(self, draw: Draw) -> tuple[Vector, Vector | None]:
        """The values, and the lanes that must be drawn again if any can."""


@dataclass(frozen=True)
class UniformSampler(Sampler):
    """Parameters: the middle, half the width, and the least and greatest value to give."""

    work: Type

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        middle, radius, least, greatest = draw.numbers(self.work)
        digits = 24 if self.work == F32 else float_format(F64).mantissa_bits
        whole = draw.bits(self.work.bits) >> (self.work.bits - digits)
        offset = small_integer_to_float(whole, self.work) * 2.0 ** (1 - digits) - 1
        return clamp(middle + offset * radius, least, greatest), None


@dataclass(frozen=True)
class NormalSampler(Sampler):
    """Parameters: the mean and the deviation."""

    work: Type
    nanoseconds: ClassVar[float] = 1.5

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        mean, deviation, *_ = draw.numbers(self.work)
        return mean + self._standard(draw) * deviation, None

    def _standard(self, draw: Draw) -> Vector:
        """Elements 2n and 2n + 1 are a pair."""

        def bits_at(positions: Positions) -> Vector:
            return draw._replace(positions=positions).bits(self.work.bits)

        def in_pairs(positions: Positions) -> Vector:
            bits = bits_at(positions)
            return interleave(*normal_pair(bits[0::2], bits[1::2]))

        if draw.positions.is_consecutive:
            return draw.positions.from_whole_blocks(in_pairs)
        indices = draw.positions.indices
        even, odd = normal_pair(bits_at(Positions(indices & ~1)), bits_at(Positions(indices | 1)))
        return select((indices & 1) == 0, even, odd)


@dataclass(frozen=True)
class IntegerSampler(Sampler):
    """Lemire's method (2019). Parameters: the lowest, the count less one, and 2^width % count."""

    result: Type
    width: int
    is_power_of_two: bool

    def sample(self, draw: Draw) -> tuple[Vector, Vector | None]:
        word, wide = Type("unsigned", self.width), Type("unsigned", 2 * self.width)
        _, last, spare, _ = draw.numbers(word)
        bits = draw.bits(self.width)
        if self.is_power_of_two:
            offset, is_rejected = bits >> (self.width - last.apply("ctpop")), None
        else:
            product = bits.to(wide) * (last + 1).to(wide)
            offset, is_rejected = product >> self.width, product.to(word) < spare
        return draw.numbers(self.result)[0] + offset.to(self.result), is_rejected


@dataclass(frozen=True)
class AnyCodeSampler(Sampler):
    """Every code of an integer type alike, whatever its scales."""

    dtype: DType
    gives_codes: ClassVar[bool] = True

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        digits = (ranks.count_codes(self.dtype, with_negative_zero=True) - 1).bit_length()
        bits = draw.bits(max(self.dtype.bits, 32))
        rank = bits >> (bits.type.bits - digits)
        return ranks.code_of_rank(rank, self.dtype, with_negative_zero=True), None


@dataclass(frozen=True)
class BernoulliSampler(Sampler):
    """Parameter: the `threshold` of the probability."""

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        return is_under(draw.bits(32), draw.parameters[0]).to(F32), None


def threshold(probability: float) -> int:
    return round(probability * 2**31)


def is_under(words: Vector, threshold: Vector) -> Vector:
    """True with the probability that `threshold` was made from."""
    return words >> 1 < threshold.to(U32)


@dataclass(frozen=True)
class RampSampler(Sampler):
    """Parameters: the start and the step."""

    work: Type
    nanoseconds: ClassVar[float] = 0.2

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        start, step, *_ = draw.numbers(self.work)
        indices = draw.later_indices.to(self.work)
        value = start + indices * step
        if not self.work.is_float:
            return value, None
        # The product can overflow where the sum would not.
        return select(value.is_finite(), value, (start * 0.5 + indices * (step * 0.5)) * 2), None


@dataclass(frozen=True)
class ConstantSampler(Sampler):
    """Parameter: the value."""

    work: Type
    nanoseconds: ClassVar[float] = 0.05

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        return draw.numbers(self.work)[0].broadcast(draw.positions.indices.lanes), None


@dataclass(frozen=True)
class TableSampler(Sampler):
    """Parameters: the period, and the index of the table's start. A vector of padding follows."""

    work: Type

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        period, origin, *_ = draw.parameters
        table, indices = draw.table.view(self.work), draw.later_indices - origin
        if draw.positions.is_consecutive:
            return (table + indices[0] % period).load(indices.lanes), None
        places, values = stack(U64, indices.lanes), stack(self.work, indices.lanes)
        places.store(indices)
        for lane in loop(indices.lanes):
            values[lane] = table[places[lane] % period]
        return values.load(indices.lanes), None


@dataclass(frozen=True)
class ShuffleSampler(Sampler):
    """All finite codes in a random order: once each if `is_distinct`, or order after order."""

    dtype: DType
    is_distinct: bool
    gives_codes: ClassVar[bool] = True
    nanoseconds: ClassVar[float] = 5.0

    @property
    def count(self) -> int:
        return ranks.count_codes(self.dtype, with_negative_zero=not self.is_distinct)

    def sample(self, draw: Draw) -> tuple[Vector, None]:
        indices, lap, attempt = draw.positions.indices, constant(0, U64), draw.attempt
        if self.is_distinct:
            # Only one element can be zero. It takes the last value, which no other has.
            is_again, attempt = (attempt != 0).to(U64), attempt & 0
            indices = indices * (1 - is_again) + is_again * (self.count - 1)
        elif self.count < 2**63:
            lap = indices // self.count
        if self.count < 2**64:
            indices %= self.count
        keys = philox(draw.key, [lap, lap >> 32, attempt, Purpose.SHUFFLING])
        rank = indices.to(Type("unsigned", max(self.dtype.bits, 32)))
        rank = ranks.permute(rank, self.count, [key.to(U32) for key in keys])
        return ranks.code_of_rank(rank, self.dtype, with_negative_zero=not self.is_distinct), None
