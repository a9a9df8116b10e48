"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random words as a function of an index.

Element i takes word i % 4 of the block whose counter is (i // 4 as two words, draw, purpose).
So no result depends on threads, chunks or the order of the walk.
"""

import enum
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from narrowcast.errors import Error
from narrowcast.jit import U32, U64, Vector, select, stack
from narrowcast.jit.lanes import interleave, lane_numbers
from narrowcast.jit.vector import Value, unify
from narrowcast.layout import as_integers

Seed = int | Sequence[int] | None

WORDS_A_BLOCK = 4
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW_WORD = 2**32 - 1


class Purpose(enum.IntEnum):
    """The counter's last word, which keeps one seed's uses apart."""

    SAMPLING = 0
    ROUNDING = 1
    THINNING = 2
    SHUFFLING = 3


class Positions(NamedTuple):
    """The row-major indices of a vector of elements."""

    indices: Vector
    is_consecutive: bool = False
    is_whole_blocks: bool = False
    """They are consecutive and start at a multiple of 4, so every word of a block is used."""

    def from_whole_blocks(self, make: Callable[["Positions"], Vector]) -> Vector:
        """For consecutive indices: what `make` gives for the blocks around them, moved along."""
        if self.is_whole_blocks:
            return make(self)
        lanes, lead = self.indices.lanes, self.indices[0] % WORDS_A_BLOCK
        body, overhang = (
            make(Positions(self.indices[0] - lead + at + lane_numbers(U64, count), True, True))
            for at, count in ((0, lanes), (lanes, 2 * WORDS_A_BLOCK))
        )
        both = stack(body.type, lanes + overhang.lanes)
        both.store(body)
        (both + lanes).store(overhang)
        return (both + lead).load(lanes)


def seed_key(seed: Seed) -> int:
    """The 64-bit key: an integer itself, a tuple's items chained, or fresh entropy for None."""
    if type(seed) is int and 0 <= seed < 2**64:
        return seed
    if seed is None:
        return int.from_bytes(os.urandom(8))
    items = as_integers("A seed", seed)
    if not items or not all(0 <= item < 2**64 for item in items):
        raise Error(f"A seed is one or more whole numbers from 0 to 2^64 - 1, but is {seed!r}.")
    key = items[0]
    for item in items[1:]:
        key = _splitmix64(key) ^ item
    return key


def _splitmix64(state: int) -> int:
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def random_words(key: Vector, positions: Positions, purpose: Purpose, draw: Value = 0) -> Vector:
    """One U32 for each element. An element that needs more words takes further draws."""
    indices = positions.indices
    if positions.is_whole_blocks:
        blocks = indices[0] // WORDS_A_BLOCK + lane_numbers(U64, indices.lanes // WORDS_A_BLOCK)
        words = philox(key, [blocks, blocks >> 32, draw, purpose])
        # Each lane holds a word in its low half: pair them, then lay the pairs in order.
        first, second = (words[at] & _LOW_WORD | words[at + 1] << 32 for at in (0, 2))
        return interleave(first, second).view(U32)
    if positions.is_consecutive:
        return positions.from_whole_blocks(lambda whole: random_words(key, whole, purpose, draw))
    blocks = indices // WORDS_A_BLOCK
    words = philox(key, [blocks, blocks >> 32, draw, purpose])
    is_odd, is_late = (indices & 1) != 0, (indices & 2) != 0
    early, late = select(is_odd, words[1], words[0]), select(is_odd, words[3], words[2])
    return select(is_late, late, early).to(U32)


def philox(key: Vector, counter: Sequence[Value]) -> list[Vector]:
    """Encrypt four counter words. Each word is the low half of a U64; the high half is junk.

    Wide lanes let one instruction give both halves of a product, with no shuffles.
    """
    words = unify(*(word.to(U64) if isinstance(word, Vector) else word for word in counter))
    keys = [key, key >> 32]
    for _ in range(_ROUNDS):
        first = (words[0] & _LOW_WORD) * _MULTIPLIERS[0]
        second = (words[2] & _LOW_WORD) * _MULTIPLIERS[1]
        words = [second >> 32 ^ words[1] ^ keys[0], second, first >> 32 ^ words[3] ^ keys[1], first]
        keys = [half + step for half, step in zip(keys, _KEY_STEPS, strict=True)]
    return words
