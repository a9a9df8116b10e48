"""The kinds of screen: the codes that each multiplies, and how its queries are packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import F32, I8, I16, I32, U8, Pointer, Type, Variable, constant, repeat
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import PAIRS, Dot, add_byte_pairs
from narrowcast.jit.targets import Target
from narrowcast.product.panels import Packer, PanelFormat, PlainPanels
from narrowcast.product.tiles import RegisterTile, Sums
from narrowcast.product.workspace import Bytes, aligned, round_up
from narrowcast.search.metrics import HAMMING, Metric

STRETCH = 32
"""Rows of codes are padded to a multiple of this many."""
# With more, a 32-bit sum of products of codes could wrap.
_MOST_BYTE_CODES = 2**31 // 127**2
_FLOAT_CYCLES = 1 / 32
_BYTES = Dot(U8, I8, I32)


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


@dataclass(frozen=True)
class GapPanels(PlainPanels):
    """The sum is of squared differences between floats, or else of the bits that differ."""

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        columns = tile.load_row(block)
        for source, row_sums in zip(inputs, sums, strict=True):
            word = source.view(tile.dot.sums).load()
            for total, vector in zip(row_sums, columns, strict=True):
                if word.type.is_float:
                    gap = word - vector
                    total.value = multiply_add(gap, gap, total.value)
                else:
                    total.value += (word ^ vector).apply("ctpop")


class CodeKind(NamedTuple):
    """A kernel's option. Integer codes lie within `most` of zero, and are stored plus `shift`."""

    type: Type
    most: int = 127
    shift: int = 0
    longest_half: float | None = None
    """A limit on the length of each half of a stretch of codes. Rounding adds at most 2 to it."""
    is_for_gaps: bool = False
    is_query: bool = False


class Screen(NamedTuple):
    """The base's codes are the product's rows, and the queries' are its columns."""

    dot: Dot
    base_codes: CodeKind
    cycles: float
    """For one product, with 64-byte vectors."""
    format: PanelFormat = PlainPanels()
    reserved_registers: int = 0

    @property
    def query_codes(self) -> CodeKind:
        return self.base_codes._replace(type=self.dot.weights, most=127, shift=0, is_query=True)

    def tile(self, queries: int, cpu: Target) -> RegisterTile:
        return RegisterTile.best(self.dot, queries, cpu, self.reserved_registers)

    def words(self, width: int) -> int:
        return round_up(-(-width // self.dot.depth), self.format.block_words)

    def pack(self, tile: RegisterTile, codes: NDArray[Any]) -> tuple[Bytes, NDArray[Any] | None]:
        """The queries' panels, and what each sum must start from to undo the shift of the base."""
        panels, shift = Packer.of_matrix(tile, *codes.shape).pack(codes), self.base_codes.shift
        if not isinstance(self.format, HalfLanePanels):
            return panels, -shift * codes.sum(axis=1, dtype=np.int32) if shift else None
        blocks = panels.view(np.int8).reshape(-1, self.format.block_words, tile.row_bytes)
        sums = blocks.sum(axis=1, dtype=np.int16)
        starts = -shift * (sums[:, ::2] + sums[:, 1::2])
        headed = aligned(panels.size + starts.nbytes).reshape(len(blocks), -1, tile.row_bytes)
        headed[:, 0], headed[:, 1:] = starts.view(np.uint8), blocks.view(np.uint8)
        return headed, None


def screens_for(cpu: Target, metric: Metric, width: int) -> list[Screen]:
    """From the fastest to the finest."""
    if metric is HAMMING:
        bits = Screen(_BYTES, CodeKind(U8, is_for_gaps=True), _FLOAT_CYCLES, GapPanels(), 4)
        return [bits] if width <= _MOST_BYTE_CODES else []
    floats = Screen(Dot.of_floats(F32), CodeKind(F32), _FLOAT_CYCLES)
    if not metric.is_product:
        floats = Screen(floats.dot, CodeKind(F32, is_for_gaps=True), _FLOAT_CYCLES, GapPanels(), 1)
    return [_byte_screen(cpu), floats] if width <= _MOST_BYTE_CODES else [floats]


def _byte_screen(cpu: Target) -> Screen:
    dot = Dot.of_bytes(cpu)
    if dot == PAIRS and "avx2" in cpu.needs:
        codes = CodeKind(U8, most=63, shift=64, longest_half=178)
        return Screen(_BYTES, codes, _FLOAT_CYCLES / 3, HalfLanePanels(), 1)
    codes = CodeKind(dot.inputs, shift=128 if dot.inputs == U8 else 0)
    return Screen(dot, codes, _FLOAT_CYCLES / dot.depth)
