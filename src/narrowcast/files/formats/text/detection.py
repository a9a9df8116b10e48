"""A file's dialect, going by its first lines. What could be read in two ways is refused."""

import codecs
import collections
import re
from collections.abc import Sequence
from dataclasses import replace

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.arrays import NoRowsError
from narrowcast.files.formats import diagnosis
from narrowcast.files.formats.text.dialect import (
    COMMENT,
    SAMPLE_BYTES,
    SPACES,
    STARTS_AS_NUMBER,
    Dialect,
    bad_line,
    decode,
    empty_row,
    end_of_line,
)
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, counted, listed
from narrowcast.files.read_options import ReadOptions, resolve_span

# Only so many of a row's fields are kept as evidence, since a row may have millions.
_SAMPLE_FIELDS = 10_000
_EXCEL_LINE = re.compile(rb'"?sep=([,;|:\t])"?[,;\t]*(\r{0,2}\n|\r)')
_WORD = re.compile(r'[^\t;|, "]+')
_QUOTED = re.compile(r'"[^"]*"')
# pandas and R leave their index unnamed, and pandas calls it "Unnamed: 0" on a second trip.
_LABEL_NAME = re.compile(
    r"(?i:(.*[_ ])?id|idx|index|row([_ ]?(number|num|nr|no|idx|index|id))?|unnamed: [\d.]+)?"
    r"|.*[a-z]I[Dd]"
)
BITS, _BITS_ROWS = "[01]{32,}", 4
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


def detect(file: Input, options: ReadOptions) -> tuple[Dialect, list[str]]:
    """The dialect, and notes on the lines and columns that it leaves out."""
    start, declared, last_skipped = _skip_preamble(file, options.header or 0)
    stop = end_of_line(file, end_of_line(file, start + SAMPLE_BYTES))
    sample = file.peek(start, stop - start)
    delimiter = options.delimiter or declared or _delimiter(sample, options.decimal)
    dialect = Dialect(delimiter, wanted=options.columns)
    lines = [(start + offset, line) for offset, line in dialect.lines(sample)]
    first = next(
        (at for at, (_, line) in enumerate(lines) if _is_row(line, dialect, options)), None
    )
    if first is None:
        filled = [line for _, line in lines if line.strip()]
        raise _no_numbers(file, filled, dialect, is_whole=not file.peek(stop, 1))
    dialect = replace(dialect, start=lines[first][0], fields=len(dialect.split(lines[first][1])))
    _check_columns(dialect)
    _check_no_empty_row(file, lines[:first], dialect)
    skipped = [line for _, line in lines[:first] if line.strip(f" \t{delimiter}")]
    header = skipped[-1] if skipped else last_skipped
    dialect, notes = _under_header(dialect, header, lines[first][1])
    dialect = replace(dialect, vector=_vector_fields(dialect, header, lines[first][1]))
    if skipped:
        shown = listed((line[:60] for line in skipped), 2)
        note = f"Skipped {counted(len(skipped), 'line')} of text before the numbers: {shown}."
        notes.insert(0, Loss(note))
    rows = [line for _, line in lines[first:] if line.strip()]
    if options.header is None and len(dialect.split(header)) != dialect.fields:
        _check_not_column_numbers(rows, dialect)
    _check_not_bits(rows, dialect)
    return _with_decimal(dialect, header, rows, options), notes


def check_last_label(file: Input, dialect: Dialect) -> None:
    """Refuse a last row that is labelled as a total, or by a word where the first has a number."""
    head = _rows_from(file, dialect, dialect.start)
    tail = _rows_from(file, dialect, max(file.size - SAMPLE_BYTES, dialect.start))
    at = 0 if dialect.columns.start else -1
    if not (head and tail and len(head[0]) == len(tail[-1]) == dialect.fields):
        return
    first, last = head[0][at].strip(), tail[-1][at].strip()
    if _TOTAL.fullmatch(last) or (first.isdecimal() and not re.search(r"\d", last)):
        span = f"{dialect.columns.start}:{dialect.columns.stop}"
        raise Error(
            f"its last row is labelled {last[:60]!r}, so it may be a total.\n"
            f"Delete that line, or keep it with {option('columns', span)}."
        )


def _rows_from(file: Input, dialect: Dialect, start: int) -> list[list[str]]:
    lines = dialect.lines(file.peek(start, SAMPLE_BYTES))
    return list(filter(any, (dialect.split(line) for _, line in lines)))


def _skip_preamble(file: Input, lines: int) -> tuple[int, str | None, str]:
    """Where `lines` lines end, the delimiter that Excel's first line names, and the last line."""
    head = file.peek(0, 256)
    if b"\0" in head:
        hint = diagnosis.signature_hint(file) or "If it is UTF-16, save it as UTF-8."
        raise Error(f"it is not UTF-8 text, since it holds zero bytes. {hint}")
    before = offset = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    excel = _EXCEL_LINE.match(head, offset)
    for number in range(max(lines, bool(excel))):
        if not file.peek(offset, 1):
            raise Error(f"it has only {counted(number, 'line')}, under {option('header', lines)}.")
        before, offset = offset, end_of_line(file, offset)
    last = "" if excel and lines < 2 else decode(file.peek(before, offset - before))
    return offset, decode(excel[1]) if excel else None, last.rstrip("\r\n")


def _delimiter(sample: bytes, decimal: str | None) -> str:
    """The one that most lines of numbers have. A comma counts only where no other is in use."""

    def delimiter_of(line: str) -> str:
        marks = "\t;|" if decimal == "," and '"' not in line else "\t;|,"
        bare = _QUOTED.sub("", line.strip())
        return next((mark for mark in marks if mark in bare), SPACES)

    numeric = [line for line in map(decode, sample.splitlines()) if _mentions_number(line)]
    rows = [line for line in numeric if not COMMENT.match(line)] or numeric
    votes = collections.Counter(map(delimiter_of, reversed(rows)))
    return votes.most_common(1)[0][0] if votes else ","


def _mentions_number(line: str) -> bool:
    return any(STARTS_AS_NUMBER.match(word[0]) for word in _WORD.finditer(line))


def _is_row(line: str, dialect: Dialect, options: ReadOptions) -> bool:
    """Whether the rows begin here. Titles, comments and the names of columns may come first."""
    fields = dialect.split(line)
    chosen = dialect.chosen(fields) or fields
    if options.header is not None:
        return any(map(str.strip, chosen))
    is_pandas_header = len(fields) > 1 and _is_label_name(fields[0]) and _is_counting(fields[1:])
    return any(map(STARTS_AS_NUMBER.match, chosen)) and not is_pandas_header


def _is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(name.strip()[-100:]))


def _is_counting(names: Sequence[str]) -> bool:
    """pandas names the columns of a plain array 0, 1, 2 and so on."""
    return all(name.strip() == str(number) for number, name in enumerate(names))


def _no_numbers(file: Input, lines: Sequence[str], dialect: Dialect, *, is_whole: bool) -> Error:
    found = listed((line[:60] for line in lines), 1) or "nothing"
    fault = f"it must hold rows of numbers, but starts with {found}."
    if is_whole and len(lines) < 2 and not _mentions_number("".join(lines)):
        return NoRowsError(fault)
    return Error(f"{fault} {diagnosis.signature_hint(file) or dialect.hint}")


def _check_columns(dialect: Dialect) -> None:
    try:
        if not resolve_span("columns", dialect.wanted or slice(None), dialect.fields):
            raise Error(f"{option('columns')} picks none of the {dialect.fields:,} there are.")
    except Error as error:
        raise Error(f"{error} {dialect.hint}") from None


def _check_no_empty_row(file: Input, lines: Sequence[tuple[int, str]], dialect: Dialect) -> None:
    """Of the `lines` before the first row, only those above the header may be empty rows."""
    for offset, line in reversed(lines):
        if dialect.is_empty_row(line):
            raise bad_line(file, offset, empty_row())
        if dialect.split(line):
            return


def _under_header(dialect: Dialect, header: str, first_row: str) -> tuple[Dialect, list[str]]:
    """Leave out the columns whose names say that they label the rows: an index, or ids."""
    names = replace(dialect, wanted=None).split(header.removeprefix("# "))
    notes: list[str] = []
    if len(names) == dialect.fields + 1 and first_row.endswith(dialect.delimiter):
        notes.append(Loss(f"The last column, {names.pop()[:60]!r}, has no values and is left out."))
    if len(names) == dialect.fields - 1 and header.startswith('"') and first_row.startswith('"'):
        names.insert(0, "")  # R's write.table gives its row names no cell in the header.
    if dialect.wanted or len(names) != dialect.fields or not all(map(str.strip, names[1:])):
        return dialect, notes
    kept = [number for number, name in enumerate(names) if not _is_label_name(name)]
    is_sparse_matrix = not {"col", "column"}.isdisjoint(name.strip().lower() for name in names)
    if len(kept) in (0, len(names)) or (is_sparse_matrix and names[0].strip().lower() == "row"):
        return dialect, notes
    labels = listed(name[:60] or "the index" for name in names if _is_label_name(name))
    if len(kept) < kept[-1] + 1 - kept[0]:
        raise Error(
            f"it has ids ({labels}) among its other columns. "
            f"Say which to read, as in {option('columns', f'{kept[0]}:{kept[0] + 1}')}."
        )
    note = Loss(f"Left out {labels} as labels. To keep them, give {option('columns', '0:')}.")
    return replace(dialect, wanted=slice(kept[0], kept[-1] + 1)), [*notes, note]


def _vector_fields(dialect: Dialect, header: str, first_row: str) -> range:
    """Those that are read, and all on either side of them up to a word or a column of ids."""
    fields, names = dialect.split(first_row), dialect.cells(header.removeprefix("# "))
    names = names if len(names) == len(fields) else []

    def is_label(at: int) -> bool:
        return not STARTS_AS_NUMBER.match(fields[at]) or bool(names and _is_label_name(names[at]))

    before = filter(is_label, reversed(range(dialect.columns.start)))
    after = filter(is_label, range(dialect.columns.stop, len(fields)))
    return range(next(before, -1) + 1, next(after, len(fields)))


def _check_not_column_numbers(rows: Sequence[str], dialect: Dialect) -> None:
    first = dialect.split(rows[0])
    is_counting = len(rows) > 1 and (_is_counting(first) or _is_counting(dialect.chosen(first)))
    # A single column that goes on counting is row numbers, of which 0 is the first.
    values = (field for row in rows for field in dialect.chosen(dialect.split(row)))
    if is_counting and (len(dialect.columns) > 1 or not _is_counting(list(values))):
        raise Error(
            "its first row counts from 0, so it may be the names that pandas gives to columns. "
            f"Give {option('header', 1)} to skip it, or {option('header', 0)} to keep it."
        )


def _check_not_bits(rows: Sequence[str], dialect: Dialect) -> None:
    """A column of bit(N) from PostgreSQL would be one huge number a row, or infinity."""
    columns = zip(*(dialect.chosen(dialect.split(row)) for row in rows[:_BITS_ROWS]), strict=False)
    for at, cells in zip(dialect.columns, columns, strict=False):
        if all(len(cell) == len(cells[0]) and re.fullmatch(BITS, cell) for cell in cells):
            raise Error(f"column {at:,} (from 0) holds {len(cells[0]):,} bits, and not a number.")


def _with_decimal(
    dialect: Dialect, header: str, lines: Sequence[str], options: ReadOptions
) -> Dialect:
    rows = [dialect.chosen(dialect.split(line))[:_SAMPLE_FIELDS] for line in lines]
    rows = [row for row in rows if any(map(str.strip, row))]
    marked = [field for row in rows for field in row if "," in field or "." in field]
    marked = list(filter(STARTS_AS_NUMBER.match, marked))
    if dialect.delimiter == "," and not (marked or options.decimal):
        _check_not_decimal_commas(
            rows, has_one_name=bool(dialect.split(header)) and "," not in header
        )
    decimal = options.decimal or _decimal(marked, dialect.delimiter)
    return replace(dialect, decimal=decimal, has_fractions=bool(marked) and marked[0] in rows[0])


def _decimal(marked: Sequence[str], delimiter: str) -> str:
    """`marked` are the fields that have a point or a comma."""
    mark = "," if marked and not any("." in field for field in marked) else "."
    may_group = mark == "," or delimiter == ";"
    if marked and may_group and all(map(_MAY_BE_THOUSANDS.fullmatch, marked)):
        raise Error(
            f"in {marked[0].strip()!r} the mark may start a fraction or group thousands. For a "
            f"fraction give {option('decimal', mark)}, or else save it with no thousands separator."
        )
    return mark


def _check_not_decimal_commas(rows: Sequence[Sequence[str]], *, has_one_name: bool) -> None:
    """Pairs of whole numbers are two columns, unless their header or their digits suggest one."""
    if all(len(row) == 2 and row[1][:1].isdecimal() for row in rows):
        for whole, fraction in rows:
            if has_one_name or re.match(r"0\d", fraction) or whole == "-0":
                raise Error(
                    f"'{whole},{fraction}' may be two numbers, or one with a decimal comma. "
                    f"Give {option('decimal', '.')} for two, or {option('decimal', ',')} for one."
                )
