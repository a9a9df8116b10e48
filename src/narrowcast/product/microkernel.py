"""The matrix product that every dense algorithm stands on, for floats and integers alike.

A row is an output pixel. Its inputs need not be contiguous: they are a list of segments, each at
a fixed distance from the row's own offset, so a convolution needs no copy to become a product.
The columns are filters, packed in panels a few vectors wide. A tile of rows by one panel stays
in registers while it takes in a chunk of the segments.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from narrowcast.jit import (
    I64,
    POINTER,
    Pointer,
    Variable,
    Vector,
    constant,
    kernel,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import ceil_divide
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Address, Word, read, write
from narrowcast.jit.targets import Target
from narrowcast.product.workspace import round_up

# A running float32 sum of 4,608 equal terms breaks the accuracy rule, and one of 256 is far inside
# it. That many weights of a panel also stay in the first cache while the rows go by.
CHUNK_WORDS = 256
# Each row of a tile takes a general register for its address, and x86 has few.
MOST_ROWS = 8
# A table of offsets has this many entries to spare, for its last tile and its last vector.
SPARE_ROWS = MOST_ROWS
# Two multipliers with a latency of five cycles are kept busy by this many independent sums.
_BUSY_SUMS = 10


class RegisterTile(NamedTuple):
    """The sums that are held in registers. There is a shorter one too, with one row fewer."""

    dot: Dot
    rows: int
    vectors: int

    @classmethod
    def best(cls, dot: Dot, filters: int, cpu: Target) -> "RegisterTile":
        """The tile that gets through `filters` columns soonest, unused lanes and all."""
        lanes, free = cpu.vector_bytes // dot.sums.bytes, cpu.registers - 2 + dot.is_fused(cpu)
        widths = range(1, 4 if cpu.registers <= 16 else 5)
        tiles = [cls(dot, min(MOST_ROWS, free // vectors - 1), vectors) for vectors in widths]

        def cost(tile: RegisterTile) -> tuple[float, int]:
            width = tile.vectors * lanes
            # A last panel that is not whole sends all the sums through scratch.
            columns = round_up(filters, width) * (1.05 if filters % width else 1)
            return round(columns * tile.step_cycles(tile.rows) / (tile.rows * width), 6), -tile.area

        return min(tiles, key=cost)

    @property
    def area(self) -> int:
        return self.rows * self.vectors

    def step_cycles(self, rows: int) -> float:
        """For one word of each row."""
        sums = rows * self.vectors
        return max(sums, _BUSY_SUMS, 1.3 * (rows + self.vectors)) / 2

    def cycles(self, rows: int, words: int, segments: int, cpu: Target) -> float:
        """For one panel."""
        tiles = -(-rows // self.rows)
        short = min(tiles, tiles * self.rows - rows)
        step = (tiles - short) * self.step_cycles(self.rows)
        step += short * self.step_cycles(self.rows - 1)
        ends = -(-words // CHUNK_WORDS) * (self.area + 16) + 4 * segments
        return step * words * (1 if self.dot.is_fused(cpu) else 2) + tiles * ends


class Product(NamedTuple):
    """What is known of a product when it is planned."""

    kernel: Address
    segments: Address
    """For each: where it starts and ends in a row, and its offset in a panel."""
    segment_count: Word
    chunk_segments: Word
    panel_bytes: Word
    block_rows: Word
    """How many rows meet every panel before the next rows start."""

    @classmethod
    def of(
        cls,
        tile: RegisterTile,
        starts: Sequence[int],
        words: int,
        block_rows: int,
        cpu: Target,
        chunk_words: int = CHUNK_WORDS,
    ) -> "Product":
        """A row is `words` words at each of the offsets `starts`."""
        word, panel_step = tile.dot.sums.bytes, tile.vectors * cpu.vector_bytes
        pieces = -(-words // chunk_words)
        cuts = np.arange(pieces + 1) * words // pieces
        table = np.empty((len(starts), pieces, 3), np.int64)
        table[..., 0] = np.add.outer(starts, cuts[:-1] * word)
        table[..., 1] = np.add.outer(starts, cuts[1:] * word)
        table[..., 2] = np.add.outer(np.arange(len(starts)) * words, cuts[:-1]) * panel_step
        count, panel_bytes = len(starts) * pieces, len(starts) * words * panel_step
        chunks = -(-count // max(1, chunk_words // words))
        address = _multiply.address(tile=tile)
        return cls(address, table, count, -(-count // chunks), panel_bytes, block_rows)

    def run(self, operands: "Operands") -> None:
        self.kernel.call(write(self), write(operands))


class Operands(NamedTuple):
    """output = clamp(input @ weights + bias). Each row's place comes from a table of offsets."""

    input: Address
    input_offsets: Address
    output: Address
    output_offsets: Address
    rows: Word
    weights: Address
    panels: Word
    bias: Address
    limits: Address
    totals: Address
    """Room for one panel of a block's rows, and for `SPARE_ROWS` more."""


def is_clamped(limits: Pointer) -> Vector:
    return limits[0].is_finite() | limits[1].is_finite()


def activate(sums: Vector, low: Vector, high: Vector) -> Vector:
    """Clamp, and keep NaN."""
    return minimum(high, maximum(low, sums))


@kernel(POINTER, POINTER)
def _multiply(planned: Pointer, given: Pointer, *, tile: RegisterTile) -> None:
    product, operands = read(Product, planned), read(Operands, given)
    # A tile that runs past the last row does that row again.
    for table in (operands.input_offsets.view(I64), operands.output_offsets.view(I64)):
        (table + operands.rows).store(table[operands.rows - 1].broadcast(SPARE_ROWS))
    for start in repeat(0, operands.rows, product.block_rows):
        rows = minimum(product.block_rows, operands.rows - start)
        tiles = ceil_divide(rows, tile.rows)
        tall_rows = maximum(rows - tiles * (tile.rows - 1), 0) * tile.rows
        fetch_step = ceil_divide(constant(tile.vectors * target().vector_bytes, I64), tiles)
        for panel in repeat(0, operands.panels):
            for first in repeat(0, product.segment_count, product.chunk_segments):
                chunk = _PanelChunk(tile, product, operands, panel, first, fetch_step)
                for row in loop(0, tall_rows, tile.rows):
                    chunk.finish(start, row, chunk.sums(start + row, tile.rows))
                for row in loop(tall_rows, rows, tile.rows - 1):
                    chunk.finish(start, row, chunk.sums(start + row, tile.rows - 1))


class _PanelChunk:
    """Some segments of one panel."""

    def __init__(
        self,
        tile: RegisterTile,
        product: Product,
        operands: Operands,
        panel: Vector,
        first: Vector,
        fetch_step: Vector,
    ) -> None:
        self._dot, self._operands, self._segments = tile.dot, operands, product.segments.view(I64)
        self._lanes = target().vector_bytes // tile.dot.sums.bytes
        self._width = tile.vectors * self._lanes
        self._columns = range(0, self._width, self._lanes)
        self._first_column = panel * self._width
        self._weights = operands.weights + panel * product.panel_bytes
        self._first = first
        self._stop = minimum(first + product.chunk_segments, product.segment_count)
        self._is_last = self._stop == product.segment_count
        # Between them the tiles fetch the next chunk's weights, which follow this one's.
        following = self._segments[3 * select(self._is_last, 0, self._stop) + 2]
        self._fetched = Variable(select(self._is_last, product.panel_bytes, following))
        self._fetch_step = fetch_step
        self._is_clamped = is_clamped(operands.limits.view(tile.dot.sums))

    def sums(self, row: Vector, height: int) -> list[list[Vector]]:
        type, lanes, offsets = self._dot.sums, self._lanes, self._operands.input_offsets.view(I64)
        inputs = [self._operands.input + offsets[row + each] for each in range(height)]
        sums = [[Variable(constant(0, type, lanes)) for _ in self._columns] for _ in inputs]
        cursor = Variable(self._segments[3 * self._first + 2])
        for segment in repeat(self._first, self._stop):
            start, end = self._segments[3 * segment], self._segments[3 * segment + 1]
            for at in repeat(start, end, type.bytes):
                panel = (self._weights + cursor.value).view(type)
                weights = [(panel + column).load(lanes) for column in self._columns]
                (self._weights + self._fetched.value).prefetch(level=2)
                for source, row_sums in zip(inputs, sums, strict=True):
                    word = (source + at).view(type).load().broadcast(lanes)
                    for total, vector in zip(row_sums, weights, strict=True):
                        total.value = self._dot.accumulate(total.value, word, vector)
                cursor.value += self._width * type.bytes
                self._fetched.value += self._fetch_step
        return [[total.value for total in row_sums] for row_sums in sums]

    def finish(self, block: Vector, row: Vector, sums: list[list[Vector]]) -> None:
        """Add the bias or the earlier chunks' totals, and store to the totals or the output."""
        type, operands, is_first = self._dot.sums, self._operands, self._first == 0
        totals = operands.totals.view(type) + row * self._width
        bias = operands.bias.view(type) + self._first_column
        earlier = bias.where(is_first, totals)
        step = select(is_first, 0, self._width)
        results = {
            (each, column): Variable(vector + (earlier + (step * each + column)).load(self._lanes))
            for each, row_sums in enumerate(sums)
            for column, vector in zip(self._columns, row_sums, strict=True)
        }
        with when(~self._is_last):
            for (each, column), result in results.items():
                (totals + (each * self._width + column)).store(result.value)
        with when(self._is_last):
            if type.is_float:
                with when(self._is_clamped):
                    low, high = (operands.limits.view(type)[end] for end in range(2))
                    for result in results.values():
                        result.value = activate(result.value, low, high)
            offsets = operands.output_offsets.view(I64) + (block + row)
            rows = [(operands.output + offsets[each]).view(type) for each in range(len(sums))]
            for (each, column), result in results.items():
                (rows[each] + (self._first_column + column)).store(result.value)
