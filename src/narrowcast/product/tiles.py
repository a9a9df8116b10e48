"""The block of sums that a product holds in registers: choosing its shape, and what it costs."""

from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.jit import Pointer, Variable, Vector, constant
from narrowcast.jit.dot import Dot
from narrowcast.jit.targets import Target
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.product.workspace import round_up

# Each row of a tile takes a general register for its address, and x86 has few.
_MOST_ROWS = 8
# Two multipliers with a latency of five cycles are kept busy by this many independent sums.
_BUSY_SUMS = 10

Sums = list[list[Variable]]
"""For each row of a tile, a vector for each `lanes` columns."""


class RegisterTile(NamedTuple):
    """`rows` rows by one panel. A product also uses a tile with one row fewer, to fit its rows."""

    dot: Dot
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def best(cls, dot: Dot, columns: int, cpu: Target, reserved: int = 0) -> "RegisterTile":
        """The fastest tile for many rows, leaving `reserved` registers for decoding weights."""
        lanes = cpu.vector_bytes // dot.sums.bytes
        widths = range(1, 4 if cpu.registers <= 16 else 5)
        tiles = [cls.of_width(dot, vectors * lanes, cpu, reserved) for vectors in widths]

        def cost(tile: RegisterTile) -> tuple[float, int]:
            # A last panel that is not whole sends all the sums through scratch.
            padded = round_up(columns, tile.width) * (1.05 if columns % tile.width else 1)
            cycles = padded * tile._step_cycles(tile.rows) / (tile.rows * tile.width)
            return round(cycles, 6), -tile.rows * tile.vectors

        return min(tiles, key=cost)

    @classmethod
    def of_width(cls, dot: Dot, width: int, cpu: Target, reserved: int = 0) -> "RegisterTile":
        """The tallest that the registers can hold."""
        lanes = cpu.vector_bytes // dot.sums.bytes
        free, vectors = cpu.registers - reserved - 2 + dot.is_fused(cpu), width // lanes
        return cls(dot, min(_MOST_ROWS, free // vectors - 1), vectors, lanes)

    def for_rows(self, rows: int) -> "RegisterTile":
        """A tile for the same panels that wastes no work on a product of so few rows."""
        tiles = -(-rows // self.rows)
        return self._replace(rows=-(-rows // tiles))

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return self.vectors * self.lanes

    @property
    def row_bytes(self) -> int:
        return self.width * self.dot.sums.bytes

    def scratch_bytes(self, block_rows: int) -> int:
        """Room for one tile's subtotals, and for the totals of a block's tiles."""
        return (block_rows + 2 * self.rows) * self.row_bytes

    def cycles(self, rows: int, words: int, segments: int, cpu: Target) -> float:
        """An estimate for one panel."""
        tiles = -(-rows // self.rows)
        short = min(tiles, tiles * self.rows - rows)
        step = (tiles - short) * self._step_cycles(self.rows)
        step += short * self._step_cycles(self.rows - 1)
        ends = -(-words // CHUNK_WORDS) * (self.rows * self.vectors + 16) + 4 * segments
        return step * words * (1 if self.dot.is_fused(cpu) else 2) + tiles * ends

    def _step_cycles(self, rows: int) -> float:
        """For one word of each row."""
        return max(rows * self.vectors, _BUSY_SUMS, 1.3 * (rows + self.vectors)) / 2

    def zeros(self, rows: int) -> Sums:
        zero = constant(0, self.dot.sums, self.lanes)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(rows)]

    def load_row(self, memory: Pointer) -> list[Vector]:
        """In a kernel: one word for each column of a panel."""
        words = memory.view(self.dot.sums)
        return [(words + column).load(self.lanes) for column in range(0, self.width, self.lanes)]

    def store_row(self, memory: Pointer, sums: Sequence[Variable]) -> None:
        for vector, total in enumerate(sums):
            (memory.view(self.dot.sums) + vector * self.lanes).store(total.value)

    def add_row(self, memory: Pointer, sums: Sequence[Variable]) -> None:
        for total, addend in zip(sums, self.load_row(memory), strict=True):
            total.value += addend

    def accumulate(self, sums: Sums, inputs: Sequence[Pointer], weights: Sequence[Vector]) -> None:
        """In a kernel: add the word at each row's `inputs`, times one word of each column."""
        for source, row_sums in zip(inputs, sums, strict=True):
            word = source.view(self.dot.sums).load().broadcast(self.lanes)
            for total, vector in zip(row_sums, weights, strict=True):
                total.value = self.dot.accumulate(total.value, word, vector)
