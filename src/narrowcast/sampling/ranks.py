"""A format's finite codes, numbered from its lowest value up, and random orders of them."""

from collections.abc import Sequence

from narrowcast.codec.decoder import code_type
from narrowcast.dtypes import DType, Specials
from narrowcast.jit import U32, Variable, Vector, loop_while, select
from narrowcast.jit.lanes import any_lane

_FEISTEL_ROUNDS = 8
_GOLDEN_STEP = 0x9E3779B9


def count_codes(dtype: DType, *, with_negative_zero: bool) -> int:
    return _negative_codes(dtype, with_negative_zero) + dtype.max_code + 1


def code_of_rank(rank: Vector, dtype: DType, *, with_negative_zero: bool) -> Vector:
    negatives = _negative_codes(dtype, with_negative_zero)
    code = rank - negatives
    if dtype.is_float and dtype.is_signed:
        code = select(rank < negatives, (dtype.max_code - rank) | 1 << (dtype.bits - 1), code)
    return code.to(code_type(dtype)) & ((1 << dtype.bits) - 1)


def _negative_codes(dtype: DType, with_negative_zero: bool) -> int:
    if not dtype.is_signed or dtype.kind in ("sign", "table"):
        return 0
    if dtype.is_integer:
        return dtype.max_code + 1
    return dtype.max_code + (with_negative_zero and dtype.specials is not Specials.ZERO_NAN)


def permute(rank: Vector, count: int, keys: Sequence[Vector]) -> Vector:
    """Where a rank under `count` goes in the random order that four U32 `keys` choose.

    A Feistel network shuffles the next power of four, and is repeated until it lands in range.
    """
    half = max(-(-(count - 1).bit_length() // 2), 1)
    if count == 1 << 2 * half:
        return _feistel(rank, half, keys)
    place, is_moving = Variable(rank), Variable(rank == rank)
    with loop_while(lambda: any_lane(is_moving.value)):
        place.value = select(is_moving.value, _feistel(place.value, half, keys), place.value)
        is_moving.value = place.value >= count
    return place.value


def _feistel(value: Vector, half: int, keys: Sequence[Vector]) -> Vector:
    mask = (1 << half) - 1
    left, right = (value >> half).to(U32), (value & mask).to(U32)
    for number in range(_FEISTEL_ROUNDS):
        key = keys[number % len(keys)] + number * _GOLDEN_STEP
        # Adding, unlike exclusive or, reaches the odd permutations too.
        left, right = right, (left + _mix(right ^ key)) & mask
    return left.to(value.type) << half | right.to(value.type)


def _mix(word: Vector) -> Vector:
    """The finalizer of MurmurHash3."""
    word = (word ^ word >> 16) * 0x85EBCA6B
    word = (word ^ word >> 13) * 0xC2B2AE35
    return word ^ word >> 16
