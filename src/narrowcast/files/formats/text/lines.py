"""A file with a vector and its other fields on each line, parsed on all cores into spools."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from narrowcast.dtypes import FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, StoredArray
from narrowcast.files.columns.cells import BadRowError, Values
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.derived import CastArray
from narrowcast.files.formats import diagnosis
from narrowcast.files.formats.text.dialect import bad_line, end_of_line
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter
from narrowcast.files.read_options import ReadOptions

PIECE_BYTES = 2 << 20


class ParsedLines(NamedTuple):
    values: Values
    others: bytes
    """The other fields, as the `RecordTable` decodes them."""


def start_of_text(file: Input) -> int:
    """Where UTF-8 text starts, after any byte-order mark. What is no such text is refused."""
    head = file.peek(0, 8)
    if b"\0" in head or diagnosis.signature_hint(file, expected=b"{"):
        hint = diagnosis.signature_hint(file) or "If it is UTF-16, save it as UTF-8."
        raise Error(f"it is not the UTF-8 text that its format is. {hint}")
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def filled_lines(text: bytes) -> list[bytes]:
    return [line for line in text.splitlines() if line and not line.isspace()]


def sample(file: Input, start: int, nbytes: int) -> bytes:
    """The whole lines that begin within `nbytes` of `start`."""
    return file.peek(start, end_of_line(file, start + nbytes) - start)


def spool_lines(
    file: Input,
    start: int,
    parse: Callable[[bytes], ParsedLines],
    table: RecordTable,
    options: ReadOptions,
) -> Spool:
    """Fill `table`, and return the values. Each line that is not blank is a row."""
    # Compressed text tells of its progress as it is unpacked.
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)

    def parse_piece(place: range) -> ParsedLines:
        meter.advance(len(text := file.peek(place.start, len(place))))
        try:
            return parse(text)
        except BadRowError as bad:
            raise refusal(file, place.start, text, bad) from None

    spool = Spool(file.path, options.spool_folder)
    with contextlib.closing(ordered_map(parse_piece, _places(file, start))) as pieces:
        for values, others in pieces:
            spool.append(values.reshape(-1).view(np.uint8))
            table.append(others, len(values))
            if table.rows >= (options.rows_needed or float("inf")):
                break
    return spool


def _places(file: Input, start: int) -> Iterator[range]:
    while file.peek(start, 1):
        yield (place := range(start, end_of_line(file, start + PIECE_BYTES)))
        start = place.stop


def refusal(file: Input, start: int, text: bytes, bad: BadRowError) -> Error:
    """`text` lies at `start`, and one of its rows is `bad`."""
    row = -1
    for line in text.splitlines(keepends=True):
        if (row := row + (not line.isspace())) == bad.row:
            break
        start += len(line)
    return bad_line(file, start, f"{bad.fault}.")


def spooled_array(spool: Spool, rows: int, width: int, dtype: DType | None) -> StoredArray:
    return in_type(DenseArray((rows, width), FLOAT64, spool, 0), dtype, spool.path)


def in_type(parsed: StoredArray, dtype: DType | None, path: object) -> StoredArray:
    if dtype is None or dtype is parsed.dtype:
        return parsed
    reason = f"{path}: its type is {dtype}"
    return CastArray(parsed.shape, dtype, parsed, reason, is_exact=not dtype.is_float)
