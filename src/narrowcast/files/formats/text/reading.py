"""Text is parsed once, on all cores, into a spool that is then read like any binary file."""

import contextlib
from collections.abc import Iterator

import numpy as np

from narrowcast.dtypes import FLOAT64, INT64, UINT64
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, StoredArray
from narrowcast.files.derived import CastArray
from narrowcast.files.formats.text.dialect import EMPTY_ROW, MAX_LINE_BYTES, detect, end_of_line
from narrowcast.files.formats.text.parsing import BadLineError, Parsed, Parser, TooNarrowError
from narrowcast.files.formats.text.scanner import PADDING
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter
from narrowcast.files.messages import Loss, counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

PIECE_BYTES = 2 << 20
# Less text than this is parsed in less time than it takes to compile the scanner.
FAST_BYTES = 256 << 10


def read(file: Input, options: ReadOptions) -> Source:
    dialect, notes = detect(file, options)
    is_float = bool(options.dtype and options.dtype.is_float)
    for dtype in (FLOAT64,) if is_float else (INT64, UINT64, FLOAT64):
        with contextlib.suppress(TooNarrowError):
            wide, more = _spool(file, Parser(dialect, dtype, is_float), options)
            break
    array: StoredArray = wide
    if options.dtype and options.dtype is not wide.dtype:
        reason = f"{file.path}: its type is given as {options.dtype}"
        array = CastArray(wide.shape, options.dtype, wide, reason, is_exact=not is_float)
    return Source.of(file, {UNNAMED: array}, [*notes, *more])


def _spool(file: Input, parser: Parser, options: ReadOptions) -> tuple[DenseArray, list[str]]:
    stop = _end_of_whole_lines(file) if options.salvage else None
    is_fast = file.size_up_to(FAST_BYTES) == FAST_BYTES
    # Compressed text tells of its progress as it is unpacked.
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)

    def parse(piece: range) -> tuple[range, Parsed]:
        text = np.empty(len(piece) + len(PADDING), np.uint8)
        file.read_into(piece.start, text[: len(piece)])
        text.data[len(piece) :] = PADDING
        meter.advance(len(piece))
        try:
            return piece, parser.parse(text, is_fast=is_fast)
        except BadLineError as bad:
            raise _bad_line(file, piece, bad.line, bad.fault) from None

    spool, rows, skipped, gap = Spool(file.path, options.spool_folder), 0, 0, None
    with contextlib.closing(
        ordered_map(parse, _pieces(file, parser.dialect.start, stop))
    ) as pieces:
        for piece, parsed in pieces:
            if gap and len(parsed.values):
                raise _bad_line(file, *gap, EMPTY_ROW)
            if not gap and parsed.first_empty is not None:
                gap = piece, parsed.first_empty
            spool.append(parsed.values.reshape(-1).view(np.uint8))
            rows, skipped = rows + len(parsed.values), skipped + parsed.skipped
            if rows >= (options.rows_needed or float("inf")):
                break
    notes: list[str] = []
    if skipped:
        notes.append(Loss(f"Skipped {counted(skipped, 'line')} of only delimiters or a comment."))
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


def _bad_line(file: Input, piece: range, line: int, fault: str) -> Error:
    earlier = (file.peek(each.start, len(each)) for each in _pieces(file, 0, piece.start))
    return Error(f"line {sum(len(text.splitlines()) for text in earlier) + line + 1:,} {fault}")
