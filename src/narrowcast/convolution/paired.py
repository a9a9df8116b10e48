"""im2col with the paired product (product/pairs.py), for float32 layers that Winograd's tiles miss.

Each window is scaled as it is copied out. One whose largest input is infinite, NaN or near either
end of float32's range goes through the direct product instead, as does the whole of a layer whose
weights leave no room for the error.
"""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.accuracy import tolerance
from narrowcast.convolution.direct import Direct, Windows
from narrowcast.convolution.engine.method import Box, Frame, Program, Work, box_kernel
from narrowcast.convolution.geometry import Window
from narrowcast.jit import (
    F32,
    I32,
    I64,
    Pointer,
    Variable,
    Vector,
    constant,
    current_target,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import Dot
from narrowcast.jit.lanes import concatenate, fold
from narrowcast.jit.records import Address, Word, read
from narrowcast.product.costs import cache_bytes, with_weights
from narrowcast.product.epilogues import BiasedRows, OutputRows
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.offsets import list_offsets, table_bytes
from narrowcast.product.pairs import (
    SUMMATION,
    TRIPLE,
    PairedPanels,
    PairedRows,
    Unpairing,
    scale_columns,
)
from narrowcast.product.panels import Packer
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import Areas, Bytes, round_up

# The product's time, as a share of the plain one's. Two thirds is the limit.
_SHARE_OF_PLAIN = 0.75
# For copying a window out: its two reductions, each segment, and each vector.
_WINDOW_CYCLES, _SEGMENT_CYCLES, _VECTOR_CYCLES = 25, 6, 3
# For each vector of outputs: the epilogue, and narrow panels that are slower to write.
_OUTPUT_CYCLES = 5
_EXPONENT_BITS = 0xFF << 23
# A window's largest magnitude, as bits, must be 0 or lie between 2^-64 and 2^64.
_LEAST_BITS, _MOST_BITS = (127 - 64) << 23, (127 + 64) << 23


class _PairedPlaces(NamedTuple):
    """Offsets in the packed weights, which start with the direct product's."""

    is_safe: Word
    scales: Word
    starts: Word
    panels: Word


class _PairedPlan(NamedTuple):
    windows: Windows
    product: Product
    packed: _PairedPlaces
    segment_starts: Address
    segments: Word
    segment_words: Word
    words: Word
    """With the padding."""
    panel_width: Word
    patch_bytes: Word
    patches: Word
    patch_offsets: Word
    row_terms: Word
    product_scratch: Word


class Paired(Direct):
    algorithm = "im2col"

    @staticmethod
    def suits(window: Window, dot: Dot) -> bool:
        return (
            current_target().has_spare_adders and dot == Dot.of_floats(F32) and window.groups == 1
        )

    def __init__(self, window: Window, dot: Dot) -> None:
        # A pair takes two rows of weights, so wider tiles would spill.
        lanes = current_target().vector_bytes // F32.bytes
        super().__init__(window, dot, RegisterTile(dot, rows=8, vectors=2, lanes=lanes))
        self._words, areas = round_up(window.terms, TRIPLE), Areas()
        self._paired = Packer.of_matrix(self.register_tile, window.filters, self._words)
        column_bytes = self.channels.panels * self.register_tile.row_bytes
        areas.add(self.packer.size)
        sizes = I64.bytes, column_bytes, column_bytes, self._paired.size
        self._places = _PairedPlaces(*map(areas.add, sizes))
        self.packed_bytes = areas.size
        # Three vectors of zeros follow a window, since `_surplus` reads that many at a time.
        self._patch_bytes = (round_up(window.terms, self.lanes) + TRIPLE * self.lanes) * F32.bytes
        self.description += ", with paired products"

    def pack(self, weights: NDArray[Any]) -> Bytes:
        packed, places = (
            self.packer.pack(weights, self.packed_bytes - self.packer.size),
            self._places,
        )
        by_tap = np.moveaxis(weights, 1, -1).reshape(len(weights), -1)
        padded = np.pad(by_tap, ((0, 0), (0, self._words - self.window.terms)))
        columns = scale_columns(padded, tolerance(self.window))
        packed[places.is_safe : places.panels] = 0
        if columns:
            packed[places.is_safe] = 1
            for place, values in (places.scales, columns.scales), (places.starts, columns.starts):
                packed[place:].view(np.float32)[: len(values)] = values
            packed[places.panels :][: self._paired.size] = self._paired.pack(columns.weights)
        return packed

    @property
    def least_pixel_cycles(self) -> float:
        return _SHARE_OF_PLAIN * super().least_pixel_cycles

    def cycles(self, work: Work) -> float:
        tile, packer = self.register_tile, self._paired
        products = _SHARE_OF_PLAIN * tile.cycles(work.pixels, self._words, 1, self.cpu)
        arithmetic = work.panels * (products + _OUTPUT_CYCLES * work.pixels * tile.vectors)
        streamed = work.panels * packer.panel_bytes * -(-work.pixels // self._patch_rows(work))
        vectors = -(-self.packer.segment_words // self.lanes)
        window = _WINDOW_CYCLES + self._segments * (_SEGMENT_CYCLES + vectors * _VECTOR_CYCLES)
        return with_weights(arithmetic, streamed, packer.size, self.cpu) + work.pixels * window

    def _patch_rows(self, work: Work) -> int:
        """As many windows as stay in the second cache while the panels go by."""
        rows = self.register_tile.rows
        most = min(max(cache_bytes(self.cpu) // 2 // self._patch_bytes, 9 * rows), 32 * rows)
        return round_up(-(-work.pixels // -(-work.pixels // most)), rows)

    def program(self, frame: Frame) -> Program:
        areas, tile, rows = Areas(), self.register_tile, self._patch_rows(frame.largest)
        settings = _PairedPlan(
            windows=self.windows(frame, areas),
            product=Product.of(
                tile, [0], self._words, rows, Unpairing(), PairedPanels(), SUMMATION
            ),
            packed=self._places,
            segment_starts=np.array(self._segment_starts(frame), np.int64),
            segments=self._segments,
            segment_words=self.packer.segment_words,
            words=self._words,
            panel_width=tile.width,
            patch_bytes=self._patch_bytes,
            patches=areas.add(rows * self._patch_bytes),
            patch_offsets=areas.add(table_bytes(rows)),
            row_terms=areas.add(rows * 2 * F32.bytes),
            product_scratch=areas.add(tile.scratch_bytes(rows)),
        )
        return Program(_paired.address(), settings, areas.size)


@box_kernel
def _paired(planned: Pointer, given: Pointer) -> None:
    settings, box = read(_PairedPlan, planned), read(Box, given)
    windows, block_rows = settings.windows, settings.product.block_rows
    tables = [
        (box.scratch + each).view(I64) for each in (windows.input_offsets, windows.output_offsets)
    ]
    rows, terms = windows.list_all(box), (box.scratch + settings.row_terms).view(F32)
    doubtful = Variable(rows)
    with when(box.weights[settings.packed.is_safe] != 0):
        doubtful.value = 0
        list_offsets(box.scratch + settings.patch_offsets, [block_rows], [settings.patch_bytes])
        for first in repeat(0, rows, block_rows):
            count = minimum(rows - first, block_rows)
            _copy_windows(settings, box, tables[0] + first, count, terms)
            _multiply_patches(settings, box, tables[1] + first, count, terms)
            for row in repeat(0, count):
                with when(terms[2 * row] < 0, likely=False):
                    for table in tables:
                        table[doubtful.value] = table[first + row]
                    doubtful.value += 1
    with when(doubtful.value > 0):
        windows.product.run(*windows.operands(box, 0, doubtful.value))


def _copy_windows(
    settings: _PairedPlan, box: Box, offsets: Pointer, rows: Vector, terms: Pointer
) -> None:
    """Write each window's patch and terms. A scale of -1 marks one for the direct product.

    Each step has a loop of its own, so that no row waits for its own reduction or its own stores.
    """
    lanes = target().vector_bytes // F32.bytes
    for row in repeat(0, rows):
        widest = Variable(constant(0, I32, lanes))
        for _, values in _vectors(settings, box.input + offsets[row]):
            widest.value = maximum(widest.value, abs(values).view(I32))
        bits = fold(widest.value, maximum)
        is_usual = (bits == 0) | ((bits >= _LEAST_BITS) & (bits < _MOST_BITS))
        terms[2 * row] = select(is_usual, (bits & _EXPONENT_BITS).view(F32), -1)
    for row in repeat(0, rows):
        patch = _patch(settings, box, row)
        inverse = (constant(254 << 23, I32) - abs(terms[2 * row]).view(I32)).view(F32)
        for word, values in _vectors(settings, box.input + offsets[row]):
            (patch + word).store(values * inverse)
        for vector in range(TRIPLE):
            end = patch + settings.segments * settings.segment_words
            (end + vector * lanes).store(constant(0, F32, lanes))
    for row in repeat(0, rows):
        terms[2 * row + 1] = _surplus(_patch(settings, box, row), settings.words)


def _patch(settings: _PairedPlan, box: Box, row: Vector) -> Pointer:
    patch: Pointer = (box.scratch + (settings.patches + row * settings.patch_bytes)).view(F32)
    return patch


def _vectors(settings: _PairedPlan, window: Pointer) -> Iterator[tuple[Vector, Vector]]:
    """A window's inputs, with their places in its patch. A segment's last vector ends in zeros."""
    lanes, words = target().vector_bytes // F32.bytes, settings.segment_words
    whole = words & -lanes
    for segment in repeat(0, settings.segments):
        source = (window + settings.segment_starts.view(I64)[segment]).view(F32)
        for word in loop(0, whole, lanes):
            yield segment * words + word, (source + word).load(lanes)
        with when(whole < words):
            yield segment * words + whole, (source + whole).load(lanes, words - whole)


def _surplus(patch: Pointer, words: Vector) -> Vector:
    """The sum of x1 x2. Three vectors hold as many triples as one has lanes."""
    lanes = target().vector_bytes // F32.bytes
    sums = [Variable(constant(0, F32, lanes)) for _ in range(TRIPLE)]
    for word in repeat(0, words, TRIPLE * lanes):
        for each, total in enumerate(sums):
            here, following = ((patch + word + (each * lanes + n)).load(lanes) for n in range(2))
            total.value = multiply_add(here, following, total.value)
    wanted = concatenate([total.value for total in sums] + [sums[0].value])[
        : TRIPLE * lanes : TRIPLE
    ]
    return fold(wanted, operator.add)


def _multiply_patches(
    settings: _PairedPlan, box: Box, offsets: Pointer, rows: Vector, terms: Pointer
) -> None:
    packed, product = settings.packed, settings.product
    operands = Operands(
        input=box.scratch + settings.patches,
        input_offsets=box.scratch + settings.patch_offsets,
        rows=rows,
        weights=box.weights + (packed.panels + box.first_panel * product.panel_bytes),
        panels=box.panels,
        scratch=box.scratch + settings.product_scratch,
    )
    output = BiasedRows(OutputRows(box.output, offsets), box.bias, box.limits, box.residual)
    columns = box.weights + box.first_panel * settings.panel_width * F32.bytes
    product.run(
        operands, PairedRows(output, terms, columns + packed.scales, columns + packed.starts)
    )
