"""The order in which a product adds up its terms, which is what bounds its rounding error.

Each addition rounds the whole running sum. So a term that n additions follow can cost n roundings
of its own magnitude, and a large one can swamp all the small ones after it. Sums are therefore kept
short: words are summed in chunks, and the chunks are added to a total.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# A running float32 sum of 4,608 equal terms breaks the accuracy rule, and one of 256 is far inside
# it. That many weights of a panel also stay in the first cache while the rows go by.
CHUNK_WORDS = 256


class Summation(NamedTuple):
    chunk_words: int = CHUNK_WORDS
    run_words: int | None = None
    """If given, a chunk is itself a sum of running sums, each of at most this many words."""
    unit_words: int = 1
    """Cuts fall on multiples of this, so that two formats of panels can add in the same order."""

    def cuts(self, words: int, block_words: int = 1) -> NDArray[np.int64]:
        """The ends of the even pieces into which a segment of `words` is cut, from 0."""
        block_words = max(block_words, self.unit_words)
        blocks, most = words // block_words, (self.run_words or self.chunk_words) // block_words
        pieces = -(-blocks // max(1, most))
        return np.arange(pieces + 1, dtype=np.int64) * blocks // pieces * block_words

    def chunk_pieces(self, segments: int, cuts: NDArray[np.int64]) -> int:
        """How many pieces make a chunk."""
        pieces = segments * (len(cuts) - 1)
        chunks = -(-pieces // max(1, self.chunk_words // int(np.diff(cuts).max())))
        return -(-pieces // chunks)

    def roundings(self, segments: int, words: int) -> NDArray[np.int64]:
        """For each term of a row, the additions that it goes through: in its run, and after it.

        With fused multiply-adds and no bias, the error of the row's sum is at most
        half an epsilon times the sum of each term's magnitude times its additions, to first order.

        >>> Summation(chunk_words=4, run_words=2).roundings(segments=1, words=6).tolist()
        [[2, 2], [1, 2], [2, 2], [1, 2], [2, 1], [1, 1]]
        """
        cuts = self.cuts(words)
        lengths, size = np.tile(np.diff(cuts), segments), self.chunk_pieces(segments, cuts)
        chunks = np.split(lengths, range(size, len(lengths), size))
        counts = []
        for chunk, in_total in zip(chunks, _additions(len(chunks)), strict=True):
            runs = chunk if self.run_words else [chunk.sum()]
            for length, in_chunk in zip(runs, _additions(len(runs)), strict=True):
                counts += [(in_run, in_chunk + in_total) for in_run in range(length, 0, -1)]
        return np.array(counts, np.int64)


def _additions(count: int) -> list[int]:
    """How many additions each of `count` values goes through, when they are added in order."""
    return [count - max(place, 1) for place in range(count)]
