"""The files of word2vec, fastText and GloVe: for each row a word, a space and float32 values.

The values are text, or in word2vec's binary form their bytes. A line with the counts of words and
of values comes first, except in GloVe's files.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import NoRowsError, StoredArray, checked_shape
from narrowcast.files.columns import cells
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.columns.table import Records
from narrowcast.files.formats import Backend
from narrowcast.files.formats.text import lines
from narrowcast.files.formats.text.dialect import MAX_LINE_BYTES, SPACES
from narrowcast.files.formats.text.lines import ParsedLines
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.progress import Meter
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk

WORD, VECTOR = "word", "vector"
_COUNTS = re.compile(rb"\s*(\d{1,18})[ \t]+([1-9]\d{0,17})[ \t]*(\r{0,2}\n|\r|\Z)")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SAMPLE_BYTES, _LONGEST_WORD = 4096, 1 << 16


def read(file: Input, options: ReadOptions) -> Source:
    counts = _COUNTS.match(file.peek(0, 64).removeprefix(b"\xef\xbb\xbf"))
    start = lines.start_of_text(file) if not counts else file.peek(0, 64).index(counts[0])
    start += counts.end() if counts else 0
    rows, width = checked_shape([int(counts[1]), int(counts[2])]) if counts else (None, None)
    table = RecordTable(file.path, options.spool_folder, _records, [WORD, VECTOR], [VECTOR])
    array: StoredArray
    if width and _is_binary(file.peek(start, _SAMPLE_BYTES), width):
        found = _find_rows(file, start, width, table, options)
        array = lines.in_type(found, options.dtype, file.path)
    else:
        array = _read_text(file, start, width or _width_of_first_row(file, start), table, options)
    if rows not in (None, table.rows) and table.rows < (options.rows_needed or float("inf")):
        cut = f" If it was cut short, keep those with {option('rows', f':{table.rows}')}."
        raise Error(
            f"its first line says {counted(rows or 0, 'word')}, but it has {table.rows:,}."
            + (cut if 0 < table.rows < (rows or 0) else "")
        )
    unread = {WORD: "holds text"}
    return Source.of(file, {VECTOR: array}, default=VECTOR, unread=unread, table=table)


def _read_text(
    file: Input, start: int, width: int, table: RecordTable, options: ReadOptions
) -> StoredArray:
    """Every program ends the last line, so one that stops within a number was probably cut."""
    is_fast, is_cut = cells.is_worth_scanning(file), False

    def parse(text: bytes) -> ParsedLines:
        nonlocal is_cut
        if not text[-1:].isspace():
            text, is_cut = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1], True
        return _parse_text(width, is_fast, text)

    spool = lines.spool_lines(file, start, parse, table, options)
    if is_cut and table.rows < (options.rows_needed or float("inf")):
        keep = f" Otherwise keep the rest with {option('rows', f':{table.rows}')}."
        raise Error(
            "its last line has no line break, so it may be cut short. If it is whole, add one."
            + (keep if table.rows else "")
        )
    return lines.spooled_array(spool, table.rows, width, options.dtype or FLOAT32)


def _records(words: bytes) -> Records:
    try:
        return [{WORD: word.decode()} for word in words.split(b"\n")]
    except UnicodeDecodeError as error:
        raise Error(f"the word {error.object[:40]!r} is not UTF-8 text.") from None


def _is_binary(sample: bytes, width: int) -> bool:
    """No number in text has a byte outside ASCII, and nearly all floats have one or a control."""
    first_line = b"".join(sample.splitlines()[:1])
    first = b"".join(first_line.split(None, 1)[1:])[: 4 * width]
    if len(fields := first_line.split()) > width and all(map(_NUMBER.fullmatch, fields[1:])):
        return False
    return bool(_CONTROL.search(sample)) or not first.isascii()


def _width_of_first_row(file: Input, start: int) -> int:
    first = lines.filled_lines(lines.sample(file, start, _SAMPLE_BYTES))[:1]
    if not first:
        raise NoRowsError("it must hold a word and its values on each line, but starts with none.")
    return max(len(_values(first[0])), 1)


def _values(line: bytes) -> list[bytes]:
    """What follows the word. A few of GloVe's words have spaces in them, as ". . ." has."""
    fields = line.split()
    numbers = (at for at in range(1, len(fields)) if _NUMBER.fullmatch(fields[at]))
    return fields[next(numbers, 1) :]


def _parse_text(width: int, is_fast: bool, text: bytes) -> ParsedLines:
    rows = lines.filled_lines(text)
    pairs = [row.split(None, 1) for row in rows]
    numbers = cells.as_lines(pair[-1] for pair in pairs)
    is_plain = is_fast and all(len(pair) == 2 for pair in pairs)
    values = cells.scanned(numbers, len(rows), width, SPACES) if is_plain else None
    if values is not None:
        return ParsedLines(values, b"\n".join(pair[0] for pair in pairs))
    values = cells.one_by_one(rows, width, _values)
    return ParsedLines(values, b"\n".join(row.rsplit(None, width)[0].strip() for row in rows))


@dataclass(frozen=True, eq=False)
class _BinaryRows(StoredArray):
    """Rows that lie between words of any length."""

    file: Input
    starts: Spool
    """The byte at which each row's values start, as int64."""

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        (first, column), (rows, columns) = chunk.origin, chunk.shape
        starts = np.frombuffer(self.starts.peek(8 * first, 8 * rows), np.int64) + 4 * column
        data = scratch.take(int(starts[-1] - starts[0]) + 4 * columns)
        self.file.read_into(int(starts[0]), data)
        out.reshape(rows, -1)[...] = sliding_window_view(data, 4 * columns)[starts - starts[0]]


def _find_rows(
    file: Input, start: int, width: int, table: RecordTable, options: ReadOptions
) -> _BinaryRows:
    if 4 * width > MAX_LINE_BYTES:
        raise Error(f"a row may have {MAX_LINE_BYTES // 4:,} values, but these have {width:,}.")
    # Most programs end each row with a line break. The other choice takes what is no whole row.
    row = re.compile(rb"(\n?[^ \n]*+ ).{%d}|.+" % (4 * width), re.DOTALL)
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)
    spool = Spool(file.path, options.spool_folder)
    room = np.empty(max(lines.PIECE_BYTES, 8 * width) + _LONGEST_WORD, np.uint8)
    while table.rows < (options.rows_needed or float("inf")):
        file.read_into(start, data := room[: file.size_up_to(start + len(room)) - start])
        if not (words := list(filter(None, row.findall(data.data)))):
            if len(data) == len(room) or b"\n" in data.tobytes().strip().partition(b" ")[0]:
                raise Error(f"row {table.rows:,} (from 0) is not a word and {width:,} float32s.")
            break
        ends = start + np.cumsum(np.fromiter(map(len, words), np.int64) + 4 * width)
        spool.append((ends - 4 * width).view(np.uint8))
        table.append(b"".join(words).replace(b"\n", b"").replace(b" ", b"\n")[:-1], len(words))
        meter.advance(int(ends[-1]) - start)
        start = int(ends[-1])
    return _BinaryRows((table.rows, width), FLOAT32, file, spool)


BACKEND = Backend(read)
