"""The files of word2vec, fastText and GloVe: for each row a word, a space and float32 values.

The values are text, or in word2vec's binary form their bytes. A line with the counts of words and
of values comes first, except in GloVe's files.
"""

import functools
import re

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, NoRowsError, StoredArray, checked_shape
from narrowcast.files.columns import cells
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.columns.table import Records
from narrowcast.files.formats import Backend
from narrowcast.files.formats.text import lines
from narrowcast.files.formats.text.dialect import MAX_LINE_BYTES, SPACES
from narrowcast.files.formats.text.lines import ParsedLines
from narrowcast.files.io.input import Input, Spool
from narrowcast.files.io.progress import Meter
from narrowcast.files.messages import counted
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

WORD, VECTOR = "word", "vector"
_COUNTS = re.compile(rb"\s*(\d{1,18})[ \t]+([1-9]\d{0,17})[ \t]*(\r{0,2}\n|\r)")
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
        spool = _spool_binary(file, start, width, table, options)
        array = lines.in_type(
            DenseArray((table.rows, width), FLOAT32, spool, 0), options.dtype, file.path
        )
    else:
        width = width or _width_of_first_row(file, start)
        is_fast = cells.is_worth_scanning(file)
        parse = functools.partial(_parse_text, width, is_fast)
        spool = lines.spool_lines(file, start, parse, table, options)
        array = lines.spooled_array(spool, table.rows, width, options.dtype or FLOAT32)
    if rows not in (None, table.rows) and table.rows < (options.rows_needed or float("inf")):
        cut = f" If it was cut short, keep those with {option('rows', f':{table.rows}')}."
        raise Error(
            f"its first line says {counted(rows or 0, 'word')}, but it has {table.rows:,}."
            + (cut if 0 < table.rows < (rows or 0) else "")
        )
    unread = {WORD: "holds text"}
    return Source.of(file, {VECTOR: array}, default=VECTOR, unread=unread, table=table)


def _records(words: bytes) -> Records:
    try:
        return [{WORD: word.decode()} for word in words.split(b"\n")]
    except UnicodeDecodeError as error:
        raise Error(f"the word {error.object[:40]!r} is not UTF-8 text.") from None


def _is_binary(sample: bytes, width: int) -> bool:
    """No number in text has a byte outside ASCII, and nearly all floats have one or a control."""
    _, *values = sample.splitlines()[0].split(None, 1) or [b""] if sample else [b""]
    first = b"".join(values)[: 4 * width]
    if first and all(map(_NUMBER.fullmatch, first.split()[:-1] or first.split())):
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


def _spool_binary(
    file: Input, start: int, width: int, table: RecordTable, options: ReadOptions
) -> Spool:
    if 4 * width > MAX_LINE_BYTES:
        raise Error(f"a row may have {MAX_LINE_BYTES // 4:,} values, but these have {width:,}.")
    # Most programs end each row with a line break. The last choice takes what is no whole row.
    row = re.compile(rb"\n?([^ \n]*+) (.{%d})|(.+)" % (4 * width), re.DOTALL)
    meter = Meter(None, "", 0) if file.is_lazy else Meter(options.progress, "Reading", file.size)
    spool, size = Spool(file.path, options.spool_folder), max(lines.PIECE_BYTES, 8 * width)
    while table.rows < (options.rows_needed or float("inf")):
        found = row.findall(data := file.peek(start, size + _LONGEST_WORD))
        rest = found.pop()[2] if found and found[-1][2] else b""
        if not found:
            if len(rest) > 4 * width + _LONGEST_WORD or b"\n" in rest.strip().partition(b" ")[0]:
                raise Error(f"row {table.rows:,} (from 0) is not a word and {width:,} float32s.")
            break
        words, values, _ = zip(*found, strict=True)
        spool.append(np.frombuffer(b"".join(values), np.uint8))
        table.append(b"\n".join(words), len(words))
        meter.advance(len(data) - len(rest))
        start += len(data) - len(rest)
    return spool


BACKEND = Backend(read)
