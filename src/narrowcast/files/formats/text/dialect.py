"""The rules by which one text file is cut into lines and fields."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.io.input import Input
from narrowcast.files.io.scratch import Bytes

MAX_LINE_BYTES = 16 << 20
SAMPLE_BYTES = 64 << 10
SPACES = " "

# Python's csv module writes \r\r\n on Windows, unless it is told not to.
_LINE_END = re.compile(rb"\r{0,2}\n|\r")
# Marks for a missing value (null, #N/A) match too, so their row is refused, not taken for a title.
STARTS_AS_NUMBER = re.compile(
    r"\W*\d|\s*[-+]?(nan|inf|infinity|n/?a|null|none|#[a-z/0]+[!?]|#n/a)\s*$", re.IGNORECASE
)
# Spreadsheets write #DIV/0!, #N/A and ##### for a cell that has no value.
COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A|#+[,;\t])")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """`SPACES` stands for any run of spaces and tabs."""
    decimal: str = "."
    start: int = 0
    """The byte at which the rows begin."""
    fields: int = 0
    wanted: slice | None = None
    """The fields that are read, if not all."""
    vector: range = range(0)
    """The fields of a whole vector, without its labels. `wanted` may be a part of it."""
    has_fractions: bool = False
    """Whether the first row already shows that no integer type will do."""

    @property
    def columns(self) -> range:
        return range(self.fields)[self.wanted or slice(None)]

    @property
    def hint(self) -> str:
        return f"If the delimiter is not {self.delimiter!r}, give {option('delimiter')}."

    def lines(self, text: bytes) -> Iterator[tuple[int, str]]:
        """Each line with its offset in `text`. A line break within quotes ends no line."""
        lines = text.replace(b"\r\r\n", b" \r\n").splitlines(keepends=True)
        number = offset = 0
        while number < len(lines):
            stop = number + 1
            if lines[number].count(b'"') % 2 and self._opens_quote(decode(lines[number])):
                closing = (at for at in range(stop, len(lines)) if lines[at].count(b'"') % 2)
                stop = next(closing, number) + 1
            line = b"".join(lines[number:stop])
            yield offset, decode(line).rstrip("\r\n")
            number, offset = stop, offset + len(line)

    def split(self, line: str) -> list[str]:
        """A line's fields. A delimiter at its end makes no field, and a comment has none.

        A line whose `#` is in a column that is not wanted, before numbers that are, is data.
        """
        fields = self.cells(line)
        if fields and not fields[-1].strip():
            fields.pop()
        if COMMENT.match(line):
            chosen = self.chosen(fields)
            is_label = self.wanted and chosen and range(len(fields))[self.wanted].start > 0
            return fields if is_label and all(map(STARTS_AS_NUMBER.match, chosen)) else []
        return self._with_one_label(fields) if self.delimiter == SPACES else fields

    def chosen(self, fields: list[str]) -> list[str]:
        return fields[self.wanted] if self.wanted else fields

    def cells(self, line: str) -> list[str]:
        # Between spaces or tabs a lone quote is a word, as in GloVe's files.
        quotes = line.count('"')
        if quotes and not (quotes % 2 and self.delimiter.isspace()):
            try:
                return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error:
                return [line]
        if self.delimiter == SPACES:
            return list(filter(None, line.replace("\t", SPACES).split(SPACES)))
        return line.split(self.delimiter)

    def is_empty_row(self, line: str) -> bool:
        """Whether it stands for a row and has nothing in it. In one column, a blank line does."""
        cells = self.cells(line)
        if len(cells) < 2 and not line.strip():
            return self.fields == 1
        return not (COMMENT.match(line) or any(map(str.strip, self.chosen(cells) or cells)))

    def _opens_quote(self, line: str) -> bool:
        """Whether its unpaired quote starts a field that goes on in the next line."""
        before, _, after = line.replace('""', "").rpartition('"')
        last_field = "".join(after.split()[-1:])
        is_word = self.delimiter.isspace() and STARTS_AS_NUMBER.match(last_field)
        starts_field = not before.strip() or before.rstrip(" ").endswith(self.delimiter.strip(" "))
        return starts_field and not is_word and not COMMENT.match(line)

    def _with_one_label(self, fields: list[str]) -> list[str]:
        """Where all but a label is wanted, the words before the numbers are one field."""
        start, stop = (self.wanted.start or 0, self.wanted.stop) if self.wanted else (0, None)
        if stop is None and (start == 1 or start < 0):
            numbers = (at for at in range(1, len(fields)) if STARTS_AS_NUMBER.match(fields[at]))
            if (words := next(numbers, 0)) > 1:
                fields[:words] = [SPACES.join(fields[:words])]
        return fields


def empty_row() -> str:
    """Why a row of missing values, as pandas and Arrow write it, is not just skipped."""
    return (
        "is a row of empty cells, with numbers after it, which would move up a row.\n"
        "Write nan for each missing value or delete the line. "
        f"If it comes before the data, skip it with {option('header')}."
    )


def decode(text: bytes | memoryview) -> str:
    """Numbers are ASCII, so bytes that are not UTF-8 can only be in what is skipped or refused."""
    return str(text, "utf-8", "replace")


def end_of_line(file: Input, offset: int) -> int:
    """Where the line that holds `offset` ends, with its line break."""
    for skip in range(0, MAX_LINE_BYTES, SAMPLE_BYTES):
        text = file.peek(offset + skip, SAMPLE_BYTES + 2)
        if (found := _LINE_END.search(text)) and found.start() < SAMPLE_BYTES:
            return offset + skip + found.end()
        if len(text) <= SAMPLE_BYTES:
            return file.size
    raise Error(
        f"a line may have at most {MAX_LINE_BYTES:,} bytes, but one near byte {offset:,} has more."
    )


def end_of_quote(file: Input, text: Bytes, end: int) -> int:
    """`text` stops at `end`. If that may be within quotes, where the line that closes them ends."""
    if np.count_nonzero(text == ord('"')) % 2:
        after = file.peek(end, 16 * SAMPLE_BYTES)
        for line in re.finditer(rb"[^\r\n]+", after):
            if line[0].count(b'"') % 2:
                return end_of_line(file, end + line.start())
    return end


def bad_line(file: Input, offset: int, fault: str) -> Error:
    """A refusal of the line that starts at `offset`, by its number."""
    number, start = 1, 0
    while start < offset:
        stop = min(end_of_line(file, min(start + 16 * SAMPLE_BYTES, offset)), offset)
        number += len(_LINE_END.findall(file.peek(start, stop - start)))
        start = stop
    return Error(f"line {number:,} {fault}")
