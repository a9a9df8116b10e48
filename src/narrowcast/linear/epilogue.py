"""Writing a product's sums straight into its result, which may end part way through a panel."""

from dataclasses import dataclass
from typing import NamedTuple

from narrowcast.codec.decoder import code_type
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import DType
from narrowcast.jit import Pointer, Vector, loop, minimum, stack, when
from narrowcast.jit.records import Address, Word, read
from narrowcast.product.epilogues import FinishedTile, clamp_sums


class ResultRows(NamedTuple):
    first: Address
    stride: Word
    """In bytes."""
    columns: Word
    bias: Address
    """With room for whole panels."""
    limits: Address


def result_codes(sums: Vector, dtype: DType) -> Vector:
    """In a kernel: the sums as they are stored, which rounds them if the result is narrower."""
    return encode(sums, dtype).codes if dtype.bits < sums.type.bits else sums.view(code_type(dtype))


@dataclass(frozen=True)
class StoreResult:
    """An `Epilogue` whose arguments are `ResultRows`. Only a layer has a bias and limits."""

    dtype: DType
    is_layer: bool

    def bias(self, arguments: Pointer) -> Pointer | None:
        return read(ResultRows, arguments).bias if self.is_layer else None

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        result, (tile, sums, first_row, last_row, column) = read(ResultRows, arguments), finished
        if self.is_layer:
            clamp_sums(sums, result.limits.view(tile.dot.sums))
        if self.dtype.bits != tile.dot.sums.bits:
            self._store_vector_by_vector(result, finished)
            return
        is_whole = column + tile.width <= result.columns
        with when(is_whole, likely=True):
            for each, row_sums in enumerate(sums):
                row = result.first + minimum(first_row + each, last_row) * result.stride
                tile.store_row(row + column * self.dtype.itemsize, row_sums)
        with when(~is_whole):
            self._store_vector_by_vector(result, finished)

    def _store_vector_by_vector(self, result: ResultRows, finished: FinishedTile) -> None:
        """By way of the stack, so that the code to round and to mask is emitted only once."""
        tile, sums, first_row, last_row, column = finished
        spilled, code = stack(tile.dot.sums, len(sums) * tile.width), code_type(self.dtype)
        for each, row_sums in enumerate(sums):
            tile.store_row(spilled + each * tile.width, row_sums)
        columns = minimum(result.columns - column, tile.width)
        for row in loop(minimum(last_row + 1 - first_row, len(sums))):
            destination = (result.first + (first_row + row) * result.stride).view(code) + column
            for at in loop(0, columns, tile.lanes):
                values = (spilled + (row * tile.width + at)).load(tile.lanes)
                codes = result_codes(values, self.dtype)
                (destination + at).store(codes, minimum(columns - at, tile.lanes))
