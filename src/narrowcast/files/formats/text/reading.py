"""Text is parsed once, on all cores, into a spool that is then read like any binary file."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from narrowcast.dtypes import FLOAT64, INT64, UINT64
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, StoredArray
from narrowcast.files.derived import CastArray
from narrowcast.files.formats import diagnosis
from narrowcast.files.formats.text.detection import BITS, check_last_label, detect
from narrowcast.files.formats.text.dialect import (
    MAX_LINE_BYTES,
    SAMPLE_BYTES,
    Dialect,
    bad_line,
    empty_row,
    end_of_line,
    end_of_quote,
)
from narrowcast.files.formats.text.parsing import BadLineError, Parsed, PieceParser, TooNarrowError
from narrowcast.files.formats.text.scanner import FAST_BYTES, PADDING
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter
from narrowcast.files.io.scratch import Bytes
from narrowcast.files.messages import Loss, counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.tensor.coding import NO_PREPROCESSING

PIECE_BYTES = 2 << 20


def read(file: Input, options: ReadOptions) -> Source:
    if b"[" in file.peek(0, SAMPLE_BYTES):
        from narrowcast.files.formats.text.lists import find_layout, read_lists

        if options.columns:  # They count the file's fields if those are numbers, or else a list's.
            with contextlib.suppress(Error):
                return _read_matrix(file, options)
        if layout := find_layout(file, options):
            return read_lists(file, layout, options)
    try:
        return _read_matrix(file, options)
    except Error as error:
        if hint := _bits_hint(file) or diagnosis.word_vector_hint(file):
            error.args = (f"{error}\n{hint}",)
        raise


def _bits_hint(file: Input) -> str:
    cell = rb"(?m)(^|[,\t])%b([,\t]|\r?$)" % BITS.encode()
    has_bits = re.search(cell, file.peek(0, SAMPLE_BYTES))
    return "For strings of bits, use COPY's own text, and name it .copy." if has_bits else ""


def _read_matrix(file: Input, options: ReadOptions) -> Source:
    dialect, notes = detect(file, options)
    is_float = bool(options.dtype and options.dtype.is_float)
    for dtype in (FLOAT64,) if is_float or dialect.has_fractions else (INT64, UINT64, FLOAT64):
        with contextlib.suppress(TooNarrowError):
            wide, more = _spool(file, PieceParser(dialect, dtype, is_float), options)
            break
    if dialect.wanted and not options.columns and not options.rows_needed:
        check_last_label(file, dialect)
    array: StoredArray = wide
    if options.dtype and options.dtype is not wide.dtype:
        reason = f"{file.path}: its type is given as {options.dtype}"
        array = CastArray(wide.shape, options.dtype, wide, reason, is_exact=not is_float)
    done, skip = NO_PREPROCESSING, dialect.columns.start - dialect.vector.start
    if options.columns and dialect.columns != dialect.vector:
        done = done.then_cut(range(skip, skip + len(dialect.columns)), len(dialect.vector))
    source = Source.of(file, {UNNAMED: StoredTensor(array, preprocessing=done)}, [*notes, *more])
    has_cut, first = options.columns is not None, dialect.columns.start
    return dataclasses.replace(source, has_cut_columns=has_cut, first_field=first)


def _spool(file: Input, parser: PieceParser, options: ReadOptions) -> tuple[DenseArray, list[str]]:
    stop = _end_of_whole_lines(file) if options.salvage else None
    is_fast = file.size_up_to(FAST_BYTES) == FAST_BYTES
    # Compressed text tells of its progress as it is unpacked.
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)

    def parse(piece: tuple[int, Bytes]) -> tuple[int, Parsed]:
        start, text = piece
        meter.advance(len(text) - len(PADDING))
        try:
            return start, parser.parse(text, is_fast=is_fast)
        except BadLineError as bad:
            raise bad_line(file, start + bad.offset, bad.fault) from None

    spool, rows, skipped, gap = Spool(file.path, options.spool_folder), 0, 0, None
    with contextlib.closing(ordered_map(parse, _pieces(file, parser.dialect, stop))) as pieces:
        for start, parsed in pieces:
            if gap is not None and len(parsed.values):
                raise bad_line(file, gap, empty_row())
            if gap is None and parsed.first_empty is not None:
                gap = start + parsed.first_empty
            spool.append(parsed.values.reshape(-1).view(np.uint8))
            rows, skipped = rows + len(parsed.values), skipped + parsed.skipped
            if rows >= (options.rows_needed or float("inf")):
                break
    notes: list[str] = []
    if skipped:
        notes.append(Loss(f"Skipped {counted(skipped, 'line')} of empty cells or a comment."))
    if stop is not None and stop < file.size:
        notes.append(Loss(f"{file.path} may be cut short: left out its unfinished last line."))
    return DenseArray((rows, len(parser.dialect.columns)), parser.dtype, spool, 0), notes


def _pieces(file: Input, dialect: Dialect, stop: int | None) -> Iterator[tuple[int, Bytes]]:
    """Runs of whole lines, padded, each with its offset."""
    # The first is short, so that a wrong guess at the type costs little.
    start, size = dialect.start, PIECE_BYTES >> 8
    while (stop is None or start < stop) and file.peek(start, 1):
        end = end_of_line(file, start + size)
        text = _padded(file, start, min(end, stop or end))
        if dialect.wanted and (longer := end_of_quote(file, text, end)) > end:
            text = _padded(file, start, min(longer, stop or longer))
        yield start, text
        start, size = start + len(text) - len(PADDING), PIECE_BYTES


def _padded(file: Input, start: int, stop: int) -> Bytes:
    text = np.empty(stop - start + len(PADDING), np.uint8)
    file.read_into(start, text[: stop - start])
    text.data[stop - start :] = PADDING
    return text


def _end_of_whole_lines(file: Input) -> int:
    start = max(file.size - MAX_LINE_BYTES, 0)
    tail = file.peek(start, MAX_LINE_BYTES)
    return start + max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
