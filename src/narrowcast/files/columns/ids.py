"""A file of ids, one for each row of a vector file that has no room for them."""

import contextlib
import csv
import io
import itertools
import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import INT64, UINT64
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, Spec
from narrowcast.files.columns.new_table import NewTable
from narrowcast.files.columns.records import RecordTable
from narrowcast.files.columns.table import Carried, OpenedTable, Records, are_integers
from narrowcast.files.formats import TEXT, FileName
from narrowcast.files.io.output import Output
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import about, counted, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_files, open_input
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import output_name, writing

# An id, and whether it stood alone in quotes, which makes it text even if it is all digits.
_TextId = tuple[str, bool]

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_RUN_ROWS = 1 << 14
_ID_NAMES = (re.compile(r"_?id", re.IGNORECASE), re.compile(r"(?i:.*[_ ]id)|.*[a-z]I[Dd]"))


def id_column(names: Sequence[str], given: str | None) -> str:
    """The one that is named `id`, or else the only one named like `doc_id`, or the only one."""
    if not names:
        raise Error("it has no column beside its vectors, and so no ids.")
    if given is not None and given not in names:
        raise Error(f"it has no column {given!r} of ids. It has {listed(names)}.")
    groups = (list(filter(pattern.fullmatch, names)) for pattern in _ID_NAMES)
    found = [given] if given is not None else next(filter(None, groups), names)
    if len(found) > 1:
        raise Error(f"any of {listed(found)} may be the ids. Name one with {option('id_column')}.")
    return found[0]


def _file_name(path: Path) -> FileName:
    """A name that gives no format, such as base.ids, is plain text."""
    return FileName.by_suffix(path) or FileName.of(path, "txt")


@contextlib.contextmanager
def writing_ids(
    path: Path, ids: Carried, *, overwrite: bool, inputs: Iterable[Path]
) -> Iterator[list[str]]:
    """Yield any notes. The file is written at once, but appears only if the block succeeds."""
    name = output_name(path) if _file_name(path).is_gzipped else _file_name(path)
    if export_table := name.format.backend.export_table:
        with Output(path, overwrite=overwrite, inputs=inputs) as output:
            export_table(replace(output.draft(), suffix=name.suffix), NewTable({}, ids))
            yield []
    elif name.format is TEXT:
        with Output(path, overwrite=overwrite, inputs=inputs) as output:
            with about(path), output.draft().path.open("w", encoding="utf-8", newline="") as file:
                notes = _write_text(file, ids, _DELIMITERS.get(name.suffix))
            yield notes
    else:
        with about(path):
            spec = _spec_of_numbers(ids, name)
        key = ids.names[0] if name.format.has_names else UNNAMED
        with writing(path, {key: TensorSpec(spec)}, overwrite=overwrite, inputs=inputs) as slots:
            start, scratch = 0, Scratch()
            for run in _runs(ids):
                data = np.array(run, spec.dtype.storage).view(np.uint8)
                slots[key].codes.write(start, data, scratch)
                start += len(data)
            yield []


def _runs(ids: Carried) -> Iterator[list[Any]]:
    (name,), row = ids.names, ids.rows.start
    for records in ids.table.records(ids.names, ids.rows):
        run = [record.get(name) for record in records]
        run = [str(each) if type(each) is uuid.UUID else each for each in run]
        if not {str, int}.issuperset(map(type, run)):
            at = next(at for at, each in enumerate(run) if type(each) not in (str, int))
            found = "null" if run[at] is None else repr(run[at])[:40]
            raise Error(
                f"an id here is text or a whole number, but row {row + at:,} (from 0) of {name!r} "
                f"is {found}. Write the ids to .parquet or .jsonl, which take any."
            )
        yield run
        row += len(run)


def _spec_of_numbers(ids: Carried, name: FileName) -> Spec:
    least = most = 0
    for run in _runs(ids):
        if str in map(type, run):
            raise Error(f"{ids.names[0]!r} is text. Write the ids to .txt, .csv or .parquet.")
        least, most = min(least, *run), max(most, *run)
    dtype = name.dtype or (INT64 if most <= INT64.max else UINT64)
    if not (dtype.is_integer and dtype.min <= least <= most <= dtype.max):
        raise Error(f"{dtype} cannot hold ids from {least:,} to {most:,}. Write .npy or .txt.")
    return Spec((len(ids.rows),), dtype)


def _write_text(file: IO[str], ids: Carried, delimiter: str | None) -> list[str]:
    try:
        if not delimiter:
            return _write_lines(file, ids)
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(ids.names)
        for run in _runs(ids):
            writer.writerows(zip(run, strict=True))
    except UnicodeError as error:
        raise Error(f"an id is not valid Unicode ({error}). Write the ids to .jsonl.") from None
    return []


def _write_lines(file: IO[str], ids: Carried) -> list[str]:
    look_like_numbers, quoted = all(are_integers(map(str, run)) for run in _runs(ids)), 0
    for each in itertools.chain.from_iterable(_runs(ids)):
        is_quoted = type(each) is str and (look_like_numbers or _needs_quotes(each))
        file.write(f"{json.dumps(each) if is_quoted else each}\n")
        quoted += is_quoted
    why = "as numbers" if look_like_numbers else "changed"
    note = f"Put {counted(quoted, 'id')} in JSON's quotes, or the text would come back {why}."
    return [note] if quoted else []


def _needs_quotes(text: str) -> bool:
    """A line holds an id as it is, unless that would not read back. Then it is a JSON string.

    >>> [_needs_quotes(text) for text in ('a, "b"', '"a"', "a\\nb", "", '""')]
    [False, False, True, True, True]
    """
    return text.splitlines() != [text.strip(" \t\ufeff")] or _unquoted(text) != text


def _unquoted(line: str) -> str:
    if line.startswith('"') and line.endswith('"'):
        with contextlib.suppress(ValueError):
            if _needs_quotes(text := json.loads(line)) or are_integers([text]):
                return str(text)
    return line


def read_ids(path: Path, column: str | None, folder: Path | None) -> tuple[OpenedTable, str]:
    """A table with the ids, and their column. `column` picks one, or names ids that have none."""
    name, options = _file_name(path), ReadOptions(spool_folder=folder)
    with about(path):
        if name.format is TEXT and not path.is_dir():
            stream = open_input(path, replace(options, format="txt"))[0].stream()
            with io.TextIOWrapper(stream, "utf-8-sig", newline="") as file:
                return _read_text(path, folder, file, column, _DELIMITERS.get(name.suffix))
        source = open_files(path, options)
        if source.table:
            return source.table, id_column(source.table.names, column)
        key = id_column(list(source.tensors), column) if source.format.has_names else None
        array = source.arrays[key] if key else source.one().codes
        if not array.dtype.is_integer or array.dtype.is_packed or array.matrix[1] != 1:
            raise Error(f"ids are one whole number for each row, but this is {array}.")
    key = key or column or "id"

    def decode(data: bytes) -> Records:
        return [{key: each} for each in np.frombuffer(data, array.dtype.storage).tolist()]

    table = RecordTable(path, folder, decode, [key])
    for chunk, data in array.stream():
        table.append(data.tobytes(), chunk.size)
    return table, key


def _read_text(
    path: Path, folder: Path | None, file: IO[str], column: str | None, delimiter: str | None
) -> tuple[OpenedTable, str]:
    is_numeric = True

    def decode(data: bytes) -> Records:
        return [{table.names[0]: int(each) if is_numeric else each} for each in json.loads(data)]

    try:
        name, found = _csv_ids(file, column, delimiter) if delimiter else (column, _lines(file))
        name = name or "id"
        table: RecordTable = RecordTable(path, folder, decode, [name])
        while run := list(itertools.islice(found, _RUN_ROWS)):
            texts, are_quoted = zip(*run, strict=True)
            is_numeric = is_numeric and not any(are_quoted) and are_integers(texts)
            table.append(json.dumps(texts).encode(), len(run))
    except UnicodeError:
        raise Error("it is not UTF-8 text. Save it as that.") from None
    except csv.Error as error:
        raise Error(f"it is not valid CSV ({error}).") from None
    return table, name


def _lines(file: IO[str]) -> Iterator[_TextId]:
    empty = 0
    for number, line in enumerate(file, 1):
        if not (text := line.strip(" \t\r\n")):
            empty = empty or number
        elif empty:
            raise Error(f'line {empty:,} is empty. Delete it, or write "" for an empty id.')
        else:
            yield _unquoted(text), text.startswith('"')


def _csv_ids(file: IO[str], column: str | None, delimiter: str) -> tuple[str, Iterator[_TextId]]:
    line = ""
    reader = csv.reader(((line := each) for each in file), delimiter=delimiter, strict=True)
    header = [name.strip() for name in next(filter(None, reader), ["id"])]
    rows = (row for row in reader if row and (len(header) == 1 or "".join(row).strip()))
    if len(header) == 1 and (mark := re.search(r"[,;\t]", header[0])):
        raise Error(f"its delimiter must be {delimiter!r}, but its first line has {mark[0]!r}.")
    with about("its first line must name the columns"):
        name = id_column(header, column)

    def pick(row: list[str]) -> _TextId:
        if len(row) != len(header):
            raise Error(
                f"line {reader.line_num:,} has {len(row):,} fields, but the header {len(header):,}."
            )
        return row[header.index(name)], len(row) == 1 and line.startswith('"')

    return name, map(pick, rows)
