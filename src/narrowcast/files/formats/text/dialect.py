"""How a text file is written, going by its first lines. What could go two ways is asked."""

from __future__ import annotations

import codecs
import collections
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from narrowcast.errors import Error
from narrowcast.files.arrays import NoRowsError
from narrowcast.files.formats import diagnosis
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, counted, listed
from narrowcast.files.read_options import ReadOptions, resolve_span

MAX_LINE_BYTES = 16 << 20
SPACES = " "
# pandas writes a row of NaN so. Skipping one would move every later row up.
EMPTY_ROW = (
    "is a row of empty cells, with numbers after it.\n"
    "Write nan in its cells or delete it, or if it comes before the data, skip it with --header N."
)

_SAMPLE_BYTES = 64 << 10
_LINE_END = re.compile(rb"\r\n?|\n")
_ANY_DELIMITER = re.compile(r'[\t;|, "]')
_QUOTED = re.compile(r'"[^"]*"')
# What stands where a number should is data too, so that its row is refused and not skipped.
_STARTS_AS_NUMBER = re.compile(
    r"\W*\d|\s*[-+]?(nan|inf|infinity|n/?a|null|none|#[a-z/0]+[!?]|#n/a)\s*$", re.IGNORECASE
)
# Spreadsheets write #DIV/0!, #N/A and ##### for a cell that has no value.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A|#+[,;\t])")
_WHOLE = re.compile(r"\s*[-+]?\d+\s*")
_MAY_BE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """`SPACES` stands for any run of white space."""
    decimal: str = "."
    start: int = 0
    """The byte at which the rows begin."""
    fields: int = 0
    columns: range = range(0)
    """The fields that are read."""

    @property
    def hint(self) -> str:
        return f"If the delimiter is not {self.delimiter!r}, give --delimiter."

    def split(self, line: str, wanted: slice) -> list[str]:
        """A line's fields. A delimiter at its end makes no field, and a comment has none.

        A line whose `#` is in a column that is not `wanted`, before numbers that are, is data.
        """
        fields = self._cells(line)
        fields = fields[:-1] if fields and not fields[-1].strip() else fields
        if _COMMENT.match(line):
            chosen = fields[wanted]
            is_label = bool(chosen) and range(len(fields))[wanted].start > 0
            return fields if is_label and all(map(_STARTS_AS_NUMBER.match, chosen)) else []
        return fields

    def is_empty_row(self, line: str, wanted: slice) -> bool:
        """Whether it has cells, unlike a blank line or a comment, and nothing in those `wanted`."""
        cells = self._cells(line)
        is_blank = len(cells) < 2 and not line.strip()
        return not (is_blank or _COMMENT.match(line) or _has_text(cells[wanted] or cells))

    def _cells(self, line: str) -> list[str]:
        # Between spaces or tabs a lone quote is a word, as in GloVe's files.
        quotes = line.count('"')
        if not quotes or (quotes % 2 and self.delimiter.isspace()):
            return line.split(None if self.delimiter == SPACES else self.delimiter)
        try:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]


def decode(text: bytes | memoryview) -> str:
    """Numbers are ASCII, so bytes that are not UTF-8 can only be in what is skipped or refused."""
    return str(text, "utf-8", "replace")


def end_of_line(file: Input, offset: int) -> int:
    """Where the line that holds `offset` ends, with its line break."""
    for skip in range(0, MAX_LINE_BYTES, _SAMPLE_BYTES):
        text = file.peek(offset + skip, _SAMPLE_BYTES + 1)
        if (found := _LINE_END.search(text)) and found.start() < _SAMPLE_BYTES:
            return offset + skip + found.end()
        if len(text) <= _SAMPLE_BYTES:
            return file.size
    raise Error(
        f"a line may have at most {MAX_LINE_BYTES:,} bytes, but one near byte {offset:,} has more."
    )


def detect(file: Input, options: ReadOptions) -> tuple[Dialect, list[str]]:
    start = _after_header(file, options.header or 0)
    stop = end_of_line(file, end_of_line(file, start + _SAMPLE_BYTES))
    sample = file.peek(start, stop - start).splitlines(keepends=True)
    lines = [decode(line).rstrip("\r\n") for line in sample]
    dialect = Dialect(options.delimiter or _delimiter(lines, options.decimal))
    wanted = options.columns or slice(None)
    rows = [dialect.split(line, wanted) for line in lines]
    is_data = _has_number if options.header is None else _has_text
    first = next((at for at, row in enumerate(rows) if is_data(row[wanted] or row)), None)
    if first is None:
        raise _no_numbers(file, lines, dialect, is_whole=not file.peek(stop, 1))
    _check_no_empty_row(lines[:first], dialect, options)
    try:
        columns = resolve_span("columns", wanted, len(rows[first]))
    except Error as error:
        raise Error(f"{error} {dialect.hint}") from None
    if not columns:
        raise Error(f"--columns picks none of the {len(rows[first]):,} there are. {dialect.hint}")
    data = [row[wanted] for row in rows[first:] if _has_text(row)]
    if options.header is None:
        _check_not_column_numbers(data)
    decimal = options.decimal or _decimal(data, dialect.delimiter)
    start += sum(map(len, sample[:first]))
    dialect = replace(
        dialect, decimal=decimal, start=start, fields=len(rows[first]), columns=columns
    )
    return dialect, list(_left_out(lines[: first + 1], dialect))


def _no_numbers(file: Input, lines: Sequence[str], dialect: Dialect, *, is_whole: bool) -> Error:
    filled = [line for line in lines if line.strip()]
    found = listed((line[:60] for line in filled), 1) or "nothing"
    fault = f"it must hold rows of numbers, but starts with {found}."
    if is_whole and len(filled) < 2 and not _has_number(_ANY_DELIMITER.split("".join(filled))):
        return NoRowsError(fault)
    return Error(f"{fault} {diagnosis.signature_hint(file) or dialect.hint}")


def _check_no_empty_row(lines: Sequence[str], dialect: Dialect, options: ReadOptions) -> None:
    """Of the `lines` before the first row, only those above the header may be empty rows."""
    wanted = options.columns or slice(None)
    for at, line in reversed(list(enumerate(lines))):
        if dialect.is_empty_row(line, wanted):
            raise Error(f"line {(options.header or 0) + at + 1:,} {EMPTY_ROW}")
        if dialect.split(line, wanted):
            return


def _left_out(lines: Sequence[str], dialect: Dialect) -> Iterator[str]:
    """Notes on the lines before the first row, which is the last of `lines`."""
    skipped = [line for line in lines[:-1] if line.strip(f" \t{dialect.delimiter}")]
    if skipped:
        shown = listed((line[:60] for line in skipped), 2)
        yield Loss(f"Skipped {counted(len(skipped), 'line')} of text before the numbers: {shown}.")
        names = dialect.split(skipped[-1], slice(None))
        if len(names) == dialect.fields + 1 and lines[-1].endswith(dialect.delimiter):
            yield Loss(f"The last column, {names[-1][:60]!r}, has no values and is left out.")


def _after_header(file: Input, lines: int) -> int:
    if b"\0" in file.peek(0, 256):
        hint = diagnosis.signature_hint(file) or "If it is UTF-16, save it as UTF-8."
        raise Error(f"it is not UTF-8 text, since it holds zero bytes. {hint}")
    offset = len(codecs.BOM_UTF8) if file.peek(0, 3) == codecs.BOM_UTF8 else 0
    for number in range(lines):
        if not file.peek(offset, 1):
            raise Error(f"--header is {lines:,}, but it has only {counted(number, 'line')}.")
        offset = end_of_line(file, offset)
    return offset


def _has_number(row: Sequence[str]) -> bool:
    return any(map(_STARTS_AS_NUMBER.match, row))


def _has_text(row: Sequence[str]) -> bool:
    return any(map(str.strip, row))


def _delimiter(lines: Sequence[str], decimal: str | None) -> str:
    """The one that most lines of numbers have. A comma counts only where no other is in use."""

    def delimiter_of(line: str) -> str:
        marks = "\t;|" if decimal == "," and '"' not in line else "\t;|,"
        bare = _QUOTED.sub("", line.strip())
        return next((mark for mark in marks if mark in bare), SPACES)

    numeric = [line for line in lines if _has_number(_ANY_DELIMITER.split(line))]
    rows = [line for line in numeric if not _COMMENT.match(line)] or numeric
    votes = collections.Counter(map(delimiter_of, reversed(rows)))
    return votes.most_common(1)[0][0] if votes else ","


def _decimal(rows: Sequence[Sequence[str]], delimiter: str) -> str:
    marked = [field for row in rows for field in row if "," in field or "." in field]
    marked = list(filter(_STARTS_AS_NUMBER.match, marked))
    mark = "," if marked and not any("." in field for field in marked) else "."
    if (
        marked
        and (mark == "," or delimiter == ";")
        and all(map(_MAY_BE_THOUSANDS.fullmatch, marked))
    ):
        raise Error(
            f"in {marked[0].strip()!r} the mark may start a fraction or group thousands. "
            f"For a fraction give --decimal '{mark}'; or else save it with no thousands separator."
        )
    if delimiter == "," and not marked and all(len(row) == 2 for row in rows):
        for whole, fraction in rows:
            if re.match(r"0\d", fraction) or whole == "-0":
                raise Error(
                    f"'{whole},{fraction}' may be two numbers, or one with a decimal comma. "
                    "Give --decimal '.' for two, or --decimal ',' for one."
                )
    return mark


def _check_not_column_numbers(rows: Sequence[Sequence[str]]) -> None:
    """pandas names the columns of a plain array 0, 1, 2 and so on."""
    names = [field.strip() for field in rows[0]] if len(rows) > 1 else []
    is_counting = len(names) > 1 and names == [str(number) for number in range(len(names))]
    if is_counting and not any(map(_WHOLE.fullmatch, rows[1])):
        raise Error(
            "its first row counts 0, 1, 2..., so it may be the names of the columns. "
            "Give --header 1 to skip it, or --header 0 to keep it."
        )
