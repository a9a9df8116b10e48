"""What a product does with finished sums, while they are still in registers."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from narrowcast.jit import I64, Pointer, Variable, Vector, maximum, minimum, when
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.jit.records import Address, Word, read
from narrowcast.product.tiles import RegisterTile, Sums


class FinishedTile(NamedTuple):
    """Rows and columns are counted from the first of the product's operands."""

    tile: RegisterTile
    sums: Sums
    first_row: Vector
    last_row: Vector
    """The product's last. Any rows of `sums` beyond it repeat it."""
    first_column: Vector


class Epilogue(Hashable, Protocol):
    """A kernel's option. `arguments` points to the record that was given to `Product.run`."""

    def bias(self, arguments: Pointer) -> Pointer | None:
        """What each column's total starts from, if not from zero."""

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None: ...


class OutputRows(NamedTuple):
    first: Address
    offsets: Address
    """In bytes, for each row. A row has room for whole panels."""

    def places(self, finished: FinishedTile) -> list[tuple[Pointer, list[Variable]]]:
        """Where each row of the tile goes, and its sums."""
        tile, sums, first_row, last_row, column = finished
        first, offsets = self.first + column * tile.dot.sums.bytes, self.offsets.view(I64)
        return [
            (first + offsets[minimum(first_row + each, last_row)], row_sums)
            for each, row_sums in enumerate(sums)
        ]

    def store(self, finished: FinishedTile) -> None:
        for place, row_sums in self.places(finished):
            finished.tile.store_row(place, row_sums)


@dataclass(frozen=True)
class Store:
    """Writes the sums as they are. Its arguments are `OutputRows`."""

    def bias(self, arguments: Pointer) -> Pointer | None:
        return None

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        read(OutputRows, arguments).store(finished)


class BiasedRows(NamedTuple):
    rows: OutputRows
    bias: Address
    limits: Address
    """The low and high ends of the clamp. Integer sums are not clamped."""
    residual: Word
    """The distance in bytes from an output to the float that is added to it, or 0 for none."""


@dataclass(frozen=True)
class BiasAndClamp:
    """Writes `clamp(sums + bias + residual)`. Its arguments are `BiasedRows`."""

    def bias(self, arguments: Pointer) -> Pointer | None:
        bias: Pointer = read(BiasedRows, arguments).bias
        return bias

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        output, tile = read(BiasedRows, arguments), finished.tile
        type = tile.dot.sums
        if type.is_float:
            with when(output.residual != 0):
                for place, row_sums in output.rows.places(finished):
                    tile.add_row(place + output.residual, row_sums)
                    # The next panel's would otherwise hold up the sums that wait for it.
                    for ahead in range(tile.row_bytes, 2 * tile.row_bytes, CACHE_LINE):
                        (place + output.residual + ahead).prefetch(level=2)
            clamp_sums(finished.sums, output.limits.view(type))
        output.rows.store(finished)


def clamp_sums(sums: Sums, limits: Pointer) -> None:
    with when(is_clamped(limits)):
        for row_sums in sums:
            for total in row_sums:
                total.value = activate(total.value, limits[0], limits[1])


def is_clamped(limits: Pointer) -> Vector:
    return limits[0].is_finite() | limits[1].is_finite()


def activate(sums: Vector, low: Vector, high: Vector) -> Vector:
    """Clamp, and keep NaN."""
    return minimum(high, maximum(low, sums))
