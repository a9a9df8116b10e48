"""What a kernel body sees: a tile of rows, each contiguous or constant in every operand.

@body
def double(tile: Tile, *, source: Port, destination: Port) -> None:
    for span in tile.spans():
        span.store(destination, encode(span.value(source) * 2, destination.dtype).codes)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from narrowcast.codec.decoder import code_type, decode
from narrowcast.codec.philox import Positions
from narrowcast.dtypes import DType, work_dtype
from narrowcast.jit import (
    I64,
    MASK,
    POINTER,
    U8,
    U64,
    Pointer,
    Type,
    Vector,
    constant,
    kernel,
    loop,
    when,
)
from narrowcast.jit.compiler import Kernel
from narrowcast.jit.lanes import lane_numbers
from narrowcast.jit.memory import CACHE_LINE, first_lanes
from narrowcast.jit.processor import finish_streaming
from narrowcast.jit.records import Address, NativeTable, Record, Word, read
from narrowcast.operand.form import Scaling

# How far ahead an input is asked for. A long body would otherwise leave too few loads in flight.
PREFETCH_BYTES = 1024


class TileRows(NamedTuple):
    """Where the walker has put one buffer's rows of a tile. Distances are in bytes."""

    start: Address
    row_stride: Word
    step: Word


class Port(NamedTuple):
    """What is known of an operand when a body is built."""

    slot: int
    dtype: DType
    is_constant: bool = False
    """One value serves a whole row."""
    is_streamed: bool = False
    is_prefetched: bool = False
    is_consecutive: bool = False
    """Of an index: rows count up by 1."""
    is_aligned: bool = False
    """Of an index: rows count up by 1 from a multiple of 4."""
    scaling: Scaling[Port] | None = None

    @property
    def parts(self) -> list[Port]:
        return [self, *self.scaling.parts] if self.scaling else [self]


def work_type(*formats: DType) -> Type:
    """The lanes of `work_dtype`."""
    return Type("float", work_dtype(*formats).bits)


class Tile:
    def __init__(
        self, entries: Pointer, rows: Vector, columns: Vector, lanes: int, ports: list[Port]
    ) -> None:
        self.lanes, self.row_count, self.columns = lanes, rows, columns
        self.constants = [port for port in ports if port.is_constant]
        # Read once: for all LLVM knows, any store might change the table.
        self._buffers = {port.slot: NativeTable(TileRows, entries)[port.slot] for port in ports}

    def pointer(self, port: Port, row: Vector | int = 0) -> Pointer:
        """The first code of a row."""
        buffer = self._buffers[port.slot]
        start: Pointer = buffer.start + row * buffer.row_stride
        return start.view(code_type(port.dtype))

    def prefetch(self, port: Port, elements: Vector) -> None:
        """Ask for the code that lies so far past the tile's first, as if its rows were joined."""
        if port.is_prefetched:
            (self.pointer(port) + elements).prefetch()

    def step(self, port: Port) -> Vector:
        step: Vector = self._buffers[port.slot].step
        return step

    def record(self, kind: type[Record], port: Port) -> Record:
        """Read an operand made by `Access.of_record`."""
        return read(kind, self.pointer(port))

    def word(self, port: Port) -> Vector:
        """The U64 that was given for an operand made by `Access.of_word`."""
        return self.pointer(port).address().to(U64)

    def rows(self) -> Iterator[Row]:
        for number in loop(self.row_count):
            yield Row(self, number)

    def spans(self) -> Iterator[Span]:
        for row in self.rows():
            yield from row.spans()


class Row:
    def __init__(self, tile: Tile, number: Vector) -> None:
        self.tile, self._number = tile, number
        self.constants = {port.slot: self.pointer(port).load() for port in tile.constants}

    def pointer(self, port: Port) -> Pointer:
        return self.tile.pointer(port, self._number)

    def spans(self) -> Iterator[Span]:
        """The caller's loop body is emitted twice: for the whole vectors, and for the rest."""
        lanes, columns = self.tile.lanes, self.tile.columns
        whole = columns & -lanes
        for column in loop(0, whole, lanes):
            yield Span(self, column, None)
        with when(whole != columns):
            yield Span(self, whole, columns - whole)


class Span:
    """One vector's worth of a row. In the last, lanes past `count` read as code 0."""

    def __init__(self, row: Row, column: Vector, count: Vector | None) -> None:
        self._row, self._column, self.count, self.lanes = row, column, count, row.tile.lanes

    @property
    def is_live(self) -> Vector:
        """The lanes that hold elements."""
        if self.count is None:
            return constant(1, MASK, self.lanes)
        return first_lanes(self.count, self.lanes)

    def load(self, port: Port) -> Vector:
        """The codes: a single lane, if the port is constant."""
        if port.is_constant:
            return self._row.constants[port.slot]
        self.prefetch(port, PREFETCH_BYTES)
        return (self._row.pointer(port) + self._column).load(self.lanes, self.count)

    def prefetch(self, port: Port, bytes_ahead: int) -> None:
        if port.is_prefetched and self.count is None:
            place = (self._row.pointer(port) + self._column).view(U8)
            for line in range(0, self.lanes * port.dtype.itemsize, CACHE_LINE):
                (place + (bytes_ahead + line)).prefetch()

    def store(self, port: Port, codes: Vector) -> None:
        place, codes = self._row.pointer(port) + self._column, codes.broadcast(self.lanes)
        if port.is_streamed and self.count is None:
            place.stream(codes)
        else:
            place.store(codes, self.count)

    def value(self, port: Port) -> Vector:
        """The exact values of the codes, without their scales."""
        return decode(self.load(port), port.dtype)

    def real(self, port: Port, *also_holds: DType) -> Vector:
        """The real values in every lane: exact if there are no scales, else floats.

        These are float32 if that holds the codes, the scales and the formats in `also_holds`.
        """
        return self.apply_scales(self.value(port).broadcast(self.lanes), port, *also_holds)

    def apply_scales(self, value: Vector, port: Port, *also_holds: DType) -> Vector:
        """What decoded codes would stand for, if they were the port's."""
        if port.scaling is None:
            return value
        work = work_type(*(part.dtype for part in port.parts), *also_holds)
        if port.scaling.zero_point is not None:
            value = value.to(work) - self.value(port.scaling.zero_point).to(work)
        return value.to(work) * self.scale(port.scaling, work)

    def scale(self, scaling: Scaling[Port], work: Type) -> Vector:
        """The size of one step between codes."""
        scale = self.value(scaling.scale)
        if scaling.global_scale is not None:
            scale = scale * self.value(scaling.global_scale)
        return scale.to(work)

    def positions(self, index: Port) -> Positions:
        """The row-major indices, from an operand made by `Access.of_index`."""
        step = 1 if index.is_consecutive else self._row.tile.step(index).to(U64)
        first = self._row.pointer(index).address().to(U64) + self._column.to(U64) * step
        indices = first + lane_numbers(U64, self.lanes) * step
        return Positions(indices, index.is_consecutive, index.is_aligned)


def body(define: Callable[..., Vector | None]) -> Kernel:
    """Declare `define(tile, **options)`, whose options include a `Port` for each operand.

    What it returns for the tiles is ORed together, and returned by the walk.
    """

    @functools.wraps(define)
    def run(entries: Pointer, rows: Vector, columns: Vector, **options: Hashable) -> Vector | None:
        lanes = options.pop("lanes")
        assert isinstance(lanes, int)
        operands = [option for option in options.values() if isinstance(option, Port)]
        ports = [part for operand in operands for part in operand.parts]
        status = define(Tile(entries, rows, columns, lanes, ports), **options)
        if any(port.is_streamed for port in ports):
            finish_streaming()
        return status

    return kernel(POINTER, I64, I64)(run)
