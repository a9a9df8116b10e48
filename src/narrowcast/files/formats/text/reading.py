"""Text is parsed once, on all cores, into a spool that is then read like any binary file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from narrowcast.dtypes import FLOAT64, INT64, UINT64
from narrowcast.elementwise.chunk import Chunk
from narrowcast.elementwise.tally import RefusedValueError
from narrowcast.elementwise.transfer import transfer
from narrowcast.elementwise.transfer_kernel import Rules
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, Contents, DenseArray, StoredArray
from narrowcast.files.formats.text.dialect import MAX_LINE_BYTES, detect, end_of_line
from narrowcast.files.formats.text.parsing import BadLineError, Parsed, Parser, TooNarrowError
from narrowcast.files.formats.text.scanner import PADDING
from narrowcast.files.inputs import Input, Spool
from narrowcast.files.messages import Loss, counted
from narrowcast.files.options import ReadOptions
from narrowcast.files.parallel import ordered_map
from narrowcast.files.progress import Meter
from narrowcast.files.scratch import Bytes, Scratch, over

PIECE_BYTES = 2 << 20
# Less text than this is parsed in less time than it takes to compile the scanner.
FAST_BYTES = 256 << 10


@dataclass(frozen=True, eq=False)
class NarrowedArray(StoredArray):
    """Numbers that were parsed in a wide type, in the type that `--from` says they have."""

    wide: DenseArray

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rules = Rules(overflow="raise", is_exact=not self.dtype.is_float)
        try:
            target = over(out, self.dtype, chunk.shape)
            transfer(self.wide.read(chunk, scratch), target, rules, chunk=chunk, is_fresh=True)
        except RefusedValueError as refused:
            raise Error(
                f"{self.wide.file.path}: its type is given as {self.dtype}, which cannot hold "
                f"{refused.value!r} at index {refused.index}."
            ) from None


def read(file: Input, options: ReadOptions) -> Contents:
    dialect, notes = detect(file, options)
    is_float = bool(options.dtype and options.dtype.is_float)
    for dtype in (FLOAT64,) if is_float else (INT64, UINT64, FLOAT64):
        with contextlib.suppress(TooNarrowError):
            wide, more = _spool(file, Parser(dialect, dtype, is_float), options)
            break
    is_wide = options.dtype in (None, wide.dtype)
    array = wide if is_wide or not options.dtype else NarrowedArray(wide.shape, options.dtype, wide)
    return Contents({UNNAMED: array}, notes=[*notes, *more])


def _spool(file: Input, parser: Parser, options: ReadOptions) -> tuple[DenseArray, list[str]]:
    stop = _end_of_whole_lines(file) if options.salvage else None
    is_fast = file.size_up_to(FAST_BYTES) == FAST_BYTES
    # Compressed text tells of its progress as it is unpacked.
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)

    def parse(piece: range) -> Parsed:
        text = np.empty(len(piece) + len(PADDING), np.uint8)
        file.read_into(piece.start, text[: len(piece)])
        text.data[len(piece) :] = PADDING
        meter.advance(len(piece))
        try:
            return parser.parse(text, is_fast=is_fast)
        except BadLineError as bad:
            raise Error(
                f"line {_lines_before(file, piece.start) + bad.line + 1:,} {bad.fault}"
            ) from None

    spool, rows, empty_rows = Spool(file.path, options.spool_folder), 0, 0
    with contextlib.closing(
        ordered_map(parse, _pieces(file, parser.dialect.start, stop))
    ) as pieces:
        for values, skipped in pieces:
            spool.append(values.reshape(-1).view(np.uint8))
            rows, empty_rows = rows + len(values), empty_rows + skipped
            if rows >= (options.rows_needed or float("inf")):
                break
    notes: list[str] = []
    if empty_rows:
        notes.append(
            Loss(f"Skipped {counted(empty_rows, 'line')} of only delimiters or a comment.")
        )
    if stop is not None and stop < file.size:
        notes.append(Loss(f"{file.path} may be cut short: left out its unfinished last line."))
    return DenseArray((rows, len(parser.dialect.columns)), parser.dtype, spool, 0), notes


def _pieces(file: Input, start: int, stop: int | None = None) -> Iterator[range]:
    """Runs of whole lines. The first is short, so that a wrong guess at the type costs little."""
    size = PIECE_BYTES >> 8
    while start != stop and file.peek(start, 1):
        end = min(
            end_of_line(file, start + size), stop or file.size_up_to(start + size + MAX_LINE_BYTES)
        )
        yield range(start, end)
        start, size = end, PIECE_BYTES


def _end_of_whole_lines(file: Input) -> int:
    start = max(file.size - MAX_LINE_BYTES, 0)
    tail = file.peek(start, MAX_LINE_BYTES)
    return start + max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1


def _lines_before(file: Input, offset: int) -> int:
    pieces = _pieces(file, 0, offset)
    return sum(len(file.peek(piece.start, len(piece)).splitlines()) for piece in pieces)
