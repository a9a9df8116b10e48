"""The matrix product that every dense algorithm stands on, for floats and integers alike.

A row's inputs need not be contiguous: they are a list of segments, each at a fixed distance from
the row's own offset, so a convolution needs no copy to become a product. The columns are packed in
panels a few vectors wide. A tile of rows by one panel stays in registers while it takes in a chunk
of the segments. The package's docstring has an example.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.jit import I64, POINTER, Pointer, Variable, Vector, kernel, loop, repeat, when
from narrowcast.jit.arithmetic import ceil_divide
from narrowcast.jit.records import Address, Word, read, write
from narrowcast.jit.vector import constant, maximum, minimum, select
from narrowcast.product.epilogues import Epilogue, FinishedTile
from narrowcast.product.panels import PanelFormat, PlainPanels
from narrowcast.product.summation import Summation
from narrowcast.product.tiles import RegisterTile, Sums

_PLAIN_PANELS, _IN_CHUNKS = PlainPanels(), Summation()


class Operands(NamedTuple):
    input: Address
    input_offsets: Address
    """In bytes, for each row."""
    rows: Word
    weights: Address
    panels: Word
    scratch: Address
    """The tile's `scratch_bytes`, for this thread alone."""
    gap: Word = 0
    """The bytes from the last panel's end to the weights that are wanted next, to fetch ahead."""


class Product(NamedTuple):
    """What is known of a product when it is planned."""

    kernel: Address
    pieces: Address
    """For each piece of a segment: where it starts and ends in a row, and its place in a panel."""
    piece_count: Word
    chunk_pieces: Word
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
        epilogue: Epilogue,
        format: PanelFormat = _PLAIN_PANELS,
        summation: Summation = _IN_CHUNKS,
    ) -> "Product":
        """A row is `words` words, in whole blocks of `format`, at each of the offsets `starts`.

        `block_rows` is a multiple of the tile's rows, or else covers all the rows.
        """
        cuts, word = summation.cuts(words, format.block_words), tile.dot.sums.bytes
        table = np.empty((len(starts), len(cuts) - 1, 3), np.int64)
        table[..., 0] = np.add.outer(starts, cuts[:-1] * word)
        table[..., 1] = np.add.outer(starts, cuts[1:] * word)
        first_words = np.add.outer(np.arange(len(starts)) * words, cuts[:-1])
        table[..., 2] = first_words // format.block_words * format.block_bytes(tile)
        panel_bytes = len(starts) * words // format.block_words * format.block_bytes(tile)
        code = _ProductCode(tile, format, epilogue, has_runs=summation.run_words is not None)
        pieces, chunk_pieces = table.size // 3, summation.chunk_pieces(len(starts), cuts)
        address = _multiply.address(code=code)
        return cls(address, table, pieces, chunk_pieces, panel_bytes, block_rows)

    def run(self, operands: Operands, arguments: tuple[Any, ...]) -> None:
        """In a kernel, for at least one row and one panel. `arguments` is the epilogue's record."""
        self.kernel.call(write(self), write(operands), write(arguments))


class _ProductCode(NamedTuple):
    """What is fixed when the kernel is built."""

    tile: RegisterTile
    format: PanelFormat
    epilogue: Epilogue
    has_runs: bool


@kernel(POINTER, POINTER, POINTER)
def _multiply(planned: Pointer, given: Pointer, arguments: Pointer, *, code: _ProductCode) -> None:
    product, operands, height = read(Product, planned), read(Operands, given), code.tile.rows
    word_bytes = constant(-(-code.format.block_bytes(code.tile) // code.format.block_words), I64)
    for block in repeat(0, operands.rows, product.block_rows):
        rows = minimum(product.block_rows, operands.rows - block)
        tiles = ceil_divide(rows, height)
        tall_rows = maximum(rows - tiles * (height - 1), 0) * height
        fetch_step = ceil_divide(word_bytes, tiles) * code.format.block_words
        for panel in repeat(0, operands.panels):
            for first in repeat(0, product.piece_count, product.chunk_pieces):
                chunk = _PanelChunk(code, product, operands, panel, first, fetch_step)
                for row in loop(0, tall_rows, height):
                    chunk.finish(arguments, block, row, chunk.sums(block + row, height))
                for row in loop(tall_rows, rows, height - 1) if height > 1 else ():
                    chunk.finish(arguments, block, row, chunk.sums(block + row, height - 1))


class _PanelChunk:
    """One chunk of one panel, which stays in the cache while a block's tiles go by."""

    def __init__(
        self,
        code: _ProductCode,
        product: Product,
        operands: Operands,
        panel: Vector,
        first: Vector,
        fetch_step: Vector,
    ) -> None:
        self._code, self._operands, self._pieces = code, operands, product.pieces.view(I64)
        self._first_column = panel * code.tile.width
        self._weights = operands.weights + panel * product.panel_bytes
        self._first, self._stop = first, minimum(first + product.chunk_pieces, product.piece_count)
        self._is_last = self._stop == product.piece_count
        # Between them the tiles fetch the next chunk's weights, which follow this one's.
        following = self._pieces[3 * select(self._is_last, 0, self._stop) + 2]
        next_panel = product.panel_bytes + select(panel + 1 == operands.panels, operands.gap, 0)
        self._fetched = Variable(select(self._is_last, next_panel, following))
        self._fetch_step = fetch_step

    def sums(self, row: Vector, height: int) -> Sums:
        (tile, format, _, has_runs), operands = self._code, self._operands
        # A tile that runs past the last row does that row again.
        rows = [minimum(row + each, operands.rows - 1) for each in range(height)]
        inputs = [operands.input + operands.input_offsets.view(I64)[each] for each in rows]
        sums = tile.zeros(height)
        for piece in repeat(self._first, self._stop):
            start, end = self._pieces[3 * piece], self._pieces[3 * piece + 1]
            cursor = Variable(self._pieces[3 * piece + 2])
            for at in repeat(start, end, format.block_words * tile.dot.sums.bytes):
                self._fetch_ahead()
                words = [source + at for source in inputs]
                format.accumulate(tile, sums, words, self._weights + cursor.value)
                cursor.value += format.block_bytes(tile)
            if has_runs:
                self._end_run(piece, sums)
        return sums

    def _fetch_ahead(self) -> None:
        """One request for as many bytes as a word of plain weights takes."""
        tile, format, _, _ = self._code
        requests = -(-format.block_bytes(tile) // tile.row_bytes)
        for request in range(requests):
            ahead = self._fetched.value + self._fetch_step * request // requests
            (self._weights + ahead).prefetch(level=2)
        self._fetched.value += self._fetch_step

    def _end_run(self, piece: Vector, sums: Sums) -> None:
        """Add the chunk's earlier runs. If more follow, set the subtotals aside and start anew."""
        tile = self._code.tile
        places = [self._operands.scratch + each * tile.row_bytes for each in range(len(sums))]
        with when(piece > self._first):
            for place, row_sums in zip(places, sums, strict=True):
                tile.add_row(place, row_sums)
        with when(piece + 1 < self._stop):
            for place, row_sums in zip(places, sums, strict=True):
                tile.store_row(place, row_sums)
                for total in row_sums:
                    total.value = 0

    def finish(self, arguments: Pointer, block: Vector, row: Vector, sums: Sums) -> None:
        """Add the bias or the earlier chunks' totals. After the last chunk, run the epilogue."""
        (tile, _, epilogue, _), operands = self._code, self._operands
        totals = operands.scratch + (tile.rows + row) * tile.row_bytes
        places = [totals + each * tile.row_bytes for each in range(len(sums))]
        if (bias := epilogue.bias(arguments)) is not None:
            with when(self._first == 0):
                for row_sums in sums:
                    tile.add_row(bias.view(tile.dot.sums) + self._first_column, row_sums)
        with when(self._first > 0):
            for place, row_sums in zip(places, sums, strict=True):
                tile.add_row(place, row_sums)
        with when(~self._is_last):
            for place, row_sums in zip(places, sums, strict=True):
                tile.store_row(place, row_sums)
        with when(self._is_last):
            finished = FinishedTile(tile, sums, block + row, operands.rows - 1, self._first_column)
            epilogue.finish(arguments, finished)
