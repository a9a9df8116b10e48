"""JSON Lines: on each line an object with a list of numbers in it, or such a list alone.

The vectors are cut out of the lines and scanned. `json` parses what is left, and so shows that each
cut was the field that was meant. If one was not, `json` parses those lines whole.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT64, INT64
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, NoRowsError, StoredArray
from narrowcast.files.columns import cells
from narrowcast.files.columns.cells import BadRowError
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.printing import as_json, number_cells, write_lines
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.columns.table import Records, only_vectors
from narrowcast.files.formats import Backend
from narrowcast.files.formats.text import lines
from narrowcast.files.formats.text.lines import ParsedLines
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk

_SAMPLE_BYTES = 64 << 10
# What stands in the place of a list that was cut out. No file has it by chance.
_MARK = int.from_bytes(os.urandom(7))


def read(file: Input, options: ReadOptions) -> Source:
    start = lines.start_of_text(file)
    examples = _examples(file, start)
    lists = {name: each for name, each in examples.items() if _are_numbers(each)}
    candidates = lists | _lists_in_text(examples, lists, options)
    cut = _likeliest(candidates, options)
    parser = _LineParser(cut, len(candidates.get(cut or "", ())), cells.is_worth_scanning(file))
    table = RecordTable(
        file.path, options.spool_folder, json.loads, (), [] if cut is None else [cut]
    )
    spool = lines.spool_lines(file, start, parser.parse, table, options)
    # Threads met the rarer fields in no fixed order.
    table.names = [*examples, *sorted(parser.names - examples.keys())]
    arrays: dict[str, StoredArray] = {}
    for name, example in examples.items():
        if name == cut:
            arrays[name] = lines.spooled_array(spool, table.rows, parser.width, options.dtype)
        elif name in lists or type(example) in (int, float):
            dtype = INT64 if _are_whole(np.ravel(np.array(example, object))) else FLOAT64
            array = _RecordField(
                (table.rows, *np.shape(example)), dtype, table, name, str(file.path)
            )
            is_alike = array.shape[1:] == (parser.width,) or len(examples) == 1
            arrays[name] = lines.in_type(array, options.dtype if is_alike else None, file.path)
    why = "holds no numbers in the first lines"
    unread = {name: why for name in table.names if name not in arrays}
    return Source.of(file, arrays, default=only_vectors(arrays), unread=unread, table=table)


def _examples(file: Input, start: int) -> dict[str, Any]:
    """A value of each field of the first lines: one with a fraction in it, if there is any."""
    text, examples = lines.sample(file, start, _SAMPLE_BYTES), dict[str, Any]()
    try:
        records = [_record(*each) for each in enumerate(lines.filled_lines(text))]
    except BadRowError as bad:
        raise lines.refusal(file, start, text, bad) from None
    if not records:
        raise NoRowsError("it must hold a JSON object on each line, but starts with none.")
    for record in records:
        for name, value in record.items():
            known = examples.get(name)
            is_spoilt = type(known) is list and not _are_numbers(known) and _are_numbers(value)
            if known is None or is_spoilt or (type(known), type(value)) == (int, float):
                examples[name] = value
            elif _are_numbers(known) and _are_numbers(value) and not _are_whole(value):
                examples[name] = [0.5, *known[1:]]
    return examples


def _are_numbers(value: Any) -> bool:
    return type(value) is list and bool(value) and {int, float}.issuperset(map(type, value))


def _are_whole(numbers: Any) -> bool:
    return float not in map(type, numbers)


def _lists_in_text(
    examples: dict[str, Any], lists: dict[str, Any], options: ReadOptions
) -> dict[str, Any]:
    """Text such as "[1, 2]" is no vector beside a likelier list, unless it is asked for."""

    def rank(numbers: Any) -> tuple[bool, int]:
        return not _are_whole(numbers), len(numbers)

    best = max(map(rank, lists.values()), default=(False, 1))
    asked = (*options.names, *options.include)
    texts = {name: _from_text(each) for name, each in examples.items() if type(each) is str}
    return {
        name: [0.5] * len(each)  # Lists in text count as floats, even if the first is whole.
        for name, each in texts.items()
        if _are_numbers(each) and (rank(each) > best or name in asked)
    }


def _from_text(value: Any) -> Any:
    """PostgreSQL puts a vector into JSON as a string."""
    if type(value) is str and value.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _likeliest(lists: dict[str, Any], options: ReadOptions) -> str | None:
    """The field that is worth scanning. Any other is read from what `json` has parsed."""
    wants_whole = bool(options.dtype and options.dtype.is_integer)
    asked = [name for name in lists if name in options.names] or lists
    return max(
        filter(options.picks, asked),
        key=lambda name: (_are_whole(lists[name]) == wants_whole, len(lists[name])),
        default=None,
    )


def _record(row: int, line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line.decode())
    except UnicodeError:
        raise BadRowError(row, "is not UTF-8 text. Save the file as that") from None
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg}: column {error.colno:,}" if hasattr(error, "colno") else error  # type: ignore[union-attr]
        fault = f"is not valid JSON ({reason}). Each line must hold one whole object"
        raise BadRowError(row, fault) from None
    if _are_numbers(record):
        return {UNNAMED: record}
    if type(record) is not dict:
        fault = "is neither an object nor a list of numbers. Each row must have a line of its own"
        raise BadRowError(row, fault)
    return record


@dataclass
class _LineParser:
    name: str | None
    width: int
    is_fast: bool
    names: set[str] = field(default_factory=set)
    """Of every field that was met."""

    def parse(self, text: bytes) -> ParsedLines:
        records, parsed = (self.is_fast and self._cut(text)) or self._parse_whole(text)
        self.names.update(*records)
        return parsed

    def _cut(self, text: bytes) -> tuple[Records, ParsedLines] | None:
        is_bare = text.startswith(b"[") and self.name == UNNAMED
        key = b"" if is_bare else re.escape(as_json(self.name)) + rb'\s*:\s*"?'
        search, view = re.compile(key + rb"\[").search, memoryview(text)
        kept, lists, at = [], [], 0
        while (found := search(text, at)) and (end := text.find(b"]", found.end())) > 0:
            kept.append(view[at : found.end() - 1])
            lists.append(view[found.end() : end])
            at = end + 1
        mark = b'{"%b":%d}' % (UNNAMED.encode(), _MARK) if is_bare else b"%d" % _MARK
        rests = lines.filled_lines(mark.join([*kept, view[at:]]))
        others = b"[%b]" % b",".join(rests)
        try:
            records = json.loads(others.decode())
            marks = [record[self.name] for record in records]
            if marks not in ([_MARK] * len(rests), [str(_MARK)] * len(rests)):
                return None
        except (ValueError, RecursionError, LookupError, TypeError):
            return None
        values = cells.scanned(cells.as_lines(lists), len(rests), self.width, ",")
        return None if values is None else (records, ParsedLines(values, others))

    def _parse_whole(self, text: bytes) -> tuple[Records, ParsedLines]:
        filled, records = lines.filled_lines(text), []
        values = np.empty((len(filled), self.width))
        for row, line in enumerate(filled):
            records.append(record := _record(row, line))
            if self.name is None:
                continue
            try:
                value = _from_text(record.get(self.name))
                values[row] = _checked(value, (self.width,), may_be_float=True)
            except (ValueError, OverflowError) as error:
                raise BadRowError(row, f"has no vector: {self.name!r} {error}") from None
            record[self.name] = None
        return records, ParsedLines(values, json.dumps(records).encode())


def _checked(value: Any, shape: tuple[int, ...], *, may_be_float: bool) -> Any:
    """A field's value, if it is a row of an array."""
    if value is None:
        raise ValueError("is null or missing")
    if shape and type(value) is list and len(value) != shape[0]:
        other = f"If the vectors are another field, name that in {option('include')}"
        raise ValueError(f"has {len(value):,} values, not {shape[0]:,}. {other}")
    numbers = value if shape else [value]
    if not _are_numbers(numbers) or not (may_be_float or _are_whole(numbers)):
        kind = "numbers" if may_be_float else "whole numbers, as in the first lines"
        raise ValueError(f"is {json.dumps(value)[:40]}, and not {kind}")
    return value


@dataclass(frozen=True, eq=False)
class _RecordField(StoredArray):
    """Numbers that stayed in the records, such as ids. They are checked only if they are read."""

    table: RecordTable
    name: str
    path: str

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rows, skip = chunk.ranges[0], chunk.position % self.matrix[1]
        values = np.empty((len(rows), *self.shape[1:]), self.dtype.storage)
        records = (each for run in self.table.records([self.name], rows) for each in run)
        for at, record in enumerate(records):
            try:
                value = record.get(self.name)
                values[at] = _checked(value, self.shape[1:], may_be_float=self.dtype.is_float)
            except (ValueError, OverflowError) as error:
                place = f"row {rows[at]:,} (from 0) of {self.name!r}"
                raise Error(f"{self.path}: {place} {error}.") from None
        out.view(values.dtype)[...] = values.reshape(-1)[skip : skip + chunk.size]


def export_table(draft: Draft, table: NewTable) -> None:
    keys = {name: as_json(name) + b":" for name in table.names}

    def lines_of(rows: range, records: Records) -> Iterator[bytes]:
        numbers = {name: number_cells(table, name, rows) for name in table.arrays}
        for row, record in enumerate(records):
            fields = [
                key + (numbers[name][row] if name in numbers else as_json(record[name]))
                for name, key in keys.items()
                if name in numbers or name in record
            ]
            yield b"{%b}" % b",".join(fields)

    write_lines(draft, table, lines_of)


BACKEND = Backend(read, export_table=export_table)
