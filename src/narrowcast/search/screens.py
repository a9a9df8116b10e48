"""The kinds of screen: the codes that each multiplies, and how its queries are packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import F32, I8, I16, I32, U8, Pointer, Type, Variable, constant, repeat
from narrowcast.jit.dot import PAIRS, Dot, add_byte_pairs
from narrowcast.jit.targets import Target
from narrowcast.product.panels import Packer, PanelFormat, PlainPanels
from narrowcast.product.tiles import RegisterTile, Sums
from narrowcast.product.workspace import Bytes, aligned, round_up

STRETCH = 32
"""Rows of codes are padded to a multiple of this many."""
# With more, a 32-bit sum of products of codes could wrap.
_MOST_BYTE_CODES = 2**31 // 127**2


@dataclass(frozen=True)
class HalfLanePanels:
    """For AVX2 without VNNI: a stretch is summed in 16-bit lanes, at one multiply for 32 products.

    A lane takes every other pair of the stretch's codes. A row's codes are stored as 1 to 127, so
    that a pair cannot saturate. The lane may wrap on the way, but it starts from what undoes that
    shift, and so ends on the true sum. That fits, since neither side's codes there are longer than
    181: see `CodeKind.longest_half`.
    """

    block_words = STRETCH // 4

    def block_bytes(self, tile: RegisterTile) -> int:
        return (1 + self.block_words) * tile.row_bytes

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        halves = [[Variable(start.view(I16)) for start in tile.load_row(block)] for _ in sums]
        for word in repeat(0, self.block_words):
            weights = tile.load_row(block + (1 + word) * tile.row_bytes)
            for source, row_halves in zip(inputs, halves, strict=True):
                codes = source.view(I32)[word].broadcast(tile.lanes)
                for half, vector in zip(row_halves, weights, strict=True):
                    half.value += add_byte_pairs(codes, vector)
        ones = constant(1, I16, 2 * tile.lanes).view(I32)
        for row_sums, row_halves in zip(sums, halves, strict=True):
            for total, half in zip(row_sums, row_halves, strict=True):
                total.value = PAIRS.accumulate(total.value, half.value.view(I32), ones)


class CodeKind(NamedTuple):
    """A kernel's option. Integer codes lie within `most` of zero, and are stored plus `shift`."""

    type: Type
    most: int = 127
    shift: int = 0
    longest_half: float | None = None
    """A limit on the length of each half of a stretch of codes. Rounding adds at most 2 to it."""


class Screen(NamedTuple):
    """The base's codes are the product's rows, and the queries' are its columns."""

    dot: Dot
    base_codes: CodeKind
    cycles: float
    """For one product, with 64-byte vectors."""
    format: PanelFormat = PlainPanels()

    @property
    def query_codes(self) -> CodeKind:
        return CodeKind(self.dot.weights, longest_half=self.base_codes.longest_half)

    def tile(self, queries: int, cpu: Target) -> RegisterTile:
        return RegisterTile.best(self.dot, queries, cpu, reserved=int(self._has_half_lanes))

    def words(self, coordinates: int) -> int:
        return round_up(-(-coordinates // self.dot.depth), self.format.block_words)

    def pack(self, tile: RegisterTile, codes: NDArray[Any]) -> tuple[Bytes, NDArray[Any] | None]:
        """The queries' panels, and what each sum must start from to undo the shift of the base."""
        panels, shift = Packer.of_matrix(tile, *codes.shape).pack(codes), self.base_codes.shift
        if not self._has_half_lanes:
            return panels, -shift * codes.sum(axis=1, dtype=np.int32) if shift else None
        blocks = panels.view(np.int8).reshape(-1, self.format.block_words, tile.row_bytes)
        sums = blocks.sum(axis=1, dtype=np.int16)
        starts = -shift * (sums[:, ::2] + sums[:, 1::2])
        headed = aligned(panels.size + starts.nbytes).reshape(len(blocks), -1, tile.row_bytes)
        headed[:, 0], headed[:, 1:] = starts.view(np.uint8), blocks.view(np.uint8)
        return headed, None

    @property
    def _has_half_lanes(self) -> bool:
        return isinstance(self.format, HalfLanePanels)


def screens_for(cpu: Target, coordinates: int) -> list[Screen]:
    """From the fastest to the finest."""
    dot, floats = Dot.of_bytes(cpu), Screen(Dot.of_floats(F32), CodeKind(F32), 1 / 32)
    if coordinates > _MOST_BYTE_CODES:
        return [floats]
    if dot == PAIRS and "avx2" in cpu.needs:
        codes = CodeKind(U8, most=63, shift=64, longest_half=178)
        return [Screen(Dot(U8, I8, I32), codes, floats.cycles / 3, HalfLanePanels()), floats]
    codes = CodeKind(dot.inputs, shift=128 if dot.inputs == U8 else 0)
    return [Screen(dot, codes, floats.cycles / dot.depth), floats]
