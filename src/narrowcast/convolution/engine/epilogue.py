"""Converting a product's sums while they are in registers, so that they need no scratch."""

from dataclasses import dataclass
from typing import NamedTuple

from narrowcast.codec.decoder import code_type
from narrowcast.convolution.engine.pixels import STEP, PixelConversion
from narrowcast.jit import I64, Pointer, minimum
from narrowcast.jit.lanes import concatenate
from narrowcast.jit.records import Address, Word, read
from narrowcast.product.epilogues import BiasAndClamp, BiasedRows, FinishedTile


class ConvertedRows(NamedTuple):
    """It starts with `BiasedRows`, so `BiasAndClamp` takes it too."""

    biased: BiasedRows
    table: Address
    first_channel: Word


@dataclass(frozen=True)
class Converting(BiasAndClamp):
    """Writes `conversion(sums + bias)`. Its arguments are `ConvertedRows`."""

    conversion: PixelConversion

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        (rows, *_), table, first_channel = read(ConvertedRows, arguments)
        tile, sums, first_row, last_row, first_column = finished
        convert, stored = self.conversion.converter(table), code_type(self.conversion.dtype)
        # Narrowing several short vectors at once takes fewer shuffles.
        together = STEP // tile.lanes if tile.width % STEP == 0 else 1
        results = []
        for row, row_sums in enumerate(sums):
            place = rows.first + rows.offsets.view(I64)[minimum(first_row + row, last_row)]
            for at in range(0, tile.vectors, together):
                column = first_column + at * tile.lanes
                values = concatenate([total.value for total in row_sums[at : at + together]])
                results.append(
                    (place.view(stored) + column, convert(values, first_channel + column))
                )
        # With no store between them, the rows share their loads from the table.
        for place, codes in results:
            place.store(codes)
