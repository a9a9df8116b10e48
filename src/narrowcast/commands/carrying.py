"""What `convert` and `quantize` do with the columns beside the vectors.

Into a table they are all carried along. A format with no room for them can have the ids in a file
of their own, and gets them back from there.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from narrowcast.advice import option
from narrowcast.commands.opening import open_source, open_unselected, selected
from narrowcast.commands.steps.roles import roles_of
from narrowcast.commands.steps.rules import refuse_given
from narrowcast.errors import Error
from narrowcast.files.columns.table import Carried, OpenedTable, possible_vectors
from narrowcast.files.formats import FORMATS, FileName, Format
from narrowcast.files.io.paths import as_path, check_local
from narrowcast.files.messages import about, counted, listed
from narrowcast.files.read_options import ReadOptions, resolve_span
from narrowcast.files.source import PathLike, Source, select
from narrowcast.files.writer import output_name


class Carrying(NamedTuple):
    """The options of `convert` and `quantize` that say where the other columns go."""

    destination: Path
    out_format: str | None
    ids: PathLike | None
    id_column: str | None
    overwrite: bool
    changes_values: bool = True

    @property
    def file(self) -> FileName:
        return output_name(self.destination, self.out_format, "out_format")

    @property
    def format(self) -> Format | None:
        """None if the destination may be a folder."""
        is_named = self.out_format is not None or FileName.by_suffix(self.destination)
        return self.file.format if is_named else None


@contextlib.contextmanager
def opened_for(carrying: Carrying, path: PathLike, reading: ReadOptions) -> Iterator[Source]:
    """The source, with what is to be carried. A file of ids appears if the block succeeds."""
    if carrying.ids is None:
        refuse_given(f"Only {option('ids')} needs to know the ids", id_column=carrying.id_column)
    is_to_table = carrying.format is not None and carrying.format.has_columns
    if carrying.ids is not None and is_to_table:
        yield _with_ids(path, reading, as_path(carrying.ids), carrying.id_column)
        return
    whole = _opened(path, reading)
    if carrying.ids is not None:
        with _writing_ids(whole, reading, Path(carrying.ids), carrying) as source:
            yield source
    elif whole.table and is_to_table:
        yield _with_columns(whole, whole.table, reading, carrying.changes_values)
    else:
        source = _selected(whole, reading, carrying)
        is_left = source.table and source.unread
        yield source.noting(f"To keep ids or words, give {option('ids')}.") if is_left else source


def _opened(path: PathLike, reading: ReadOptions) -> Source:
    try:
        return open_unselected(path, reading)
    except Error as error:
        if reading.format and FileName.by_suffix(as_path(path)):
            advice = f"{option('format')} is the input's. The output's is {option('out_format')}."
            error.args = (f"{error}\n{advice}",)
        raise


def _selected(whole: Source, reading: ReadOptions, carrying: Carrying) -> Source:
    source = selected(whole, reading)
    if source.table and carrying.changes_values and carrying.format and carrying.format.has_names:
        _vectors_in(source, reading)
    return source


def _with_columns(
    whole: Source, table: OpenedTable, reading: ReadOptions, is_changed: bool
) -> Source:
    """Only the vectors stay tensors. The table supplies the rest, nulls and all."""
    with about(whole.path):
        if missing := [name for name in reading.names if name not in table.names]:
            raise Error(f"there is no {listed(missing)}. It holds {listed(table.names)}.")
        carried = Carried(table, reading.names or table.names, _rows_of(table, reading))
    is_whole = reading.rows is None and not reading.names
    if is_whole and all(isinstance(each, Path) for each in whole.paths):
        carried = carried._replace(stored_bytes=sum(each.stat().st_size for each in whole.paths))
    arrays = {name: whole.tensors[name] for name in carried.names if name in whole.tensors}
    unread = {name: why for name, why in whole.unread.items() if name in carried.names}
    source = selected(replace(whole.holding(arrays), unread=unread), reading.without("names"))
    changed = (
        _vectors_in(source, reading)
        if is_changed or reading.columns
        else source.picked.keys() & {source.default}
    )
    # A column of codes needs its scales, and one that was text becomes numbers.
    kept = {
        name: tensor if name in source.picked else tensor.cropped(carried.rows)
        for name, tensor in source.tensors.items()
        if name in (*changed, *table.parsed) or not tensor.is_plain
    }
    picked = {name: tensor for name, tensor in source.picked.items() if name in kept}
    source = replace(
        source, tensors=kept, picked=picked, carried=carried, notes=whole.notes, unread={}
    )
    if left := [name for name in table.names if name not in carried.names]:
        source = source.noting(f"Left behind the columns {listed(left)}.")
    others = [name for name in carried.names if name not in kept]
    note = f"Wrote the columns {listed(carried.names, 40)}, with {listed(others)} unchanged."
    return source.noting(note) if others else source


def _vectors_in(source: Source, reading: ReadOptions) -> list[str]:
    """The columns to change. A bounding box looks like a vector, so of two neither is taken."""
    arrays = {name: tensor.codes for name, tensor in source.picked.items()}
    found = possible_vectors(arrays)
    if reading.include:
        roles = roles_of(source, reading)
        return [name for name, role in roles.items() if role.has_values] or list(arrays)
    if len(found) > 1:
        shown = " and ".join(f"{name!r} ({arrays[name]})" for name in found[:3])
        raise Error(
            f"{source.path}: {shown} may each be vectors. Name those to change, as in "
            f"{option('include', max(found, key=lambda name: arrays[name].size))}."
        )
    if not found and source.unread and not reading.names:
        reasons = "; ".join(f"{name!r} {why}" for name, why in list(source.unread.items())[:3])
        raise Error(
            f"{source.path} has no column of vectors: {reasons}. "
            f"To change another column, name it in {option('include')}."
        )
    return found or list(arrays)


def _rows_of(table: OpenedTable, reading: ReadOptions) -> range:
    if reading.rows is not None:
        refuse_given("The rows must stay with their other columns", shape=reading.shape)
    return resolve_span("rows", reading.rows or slice(None), table.rows)


@contextlib.contextmanager
def _writing_ids(
    whole: Source, reading: ReadOptions, path: Path, carrying: Carrying
) -> Iterator[Source]:
    from narrowcast.files.columns.ids import id_column, writing_ids

    check_local(path)
    if whole.table is None:
        tables = " ".join(next(iter(row.suffixes)) for row in FORMATS if row.has_columns)
        raise Error(
            f"{option('ids')} takes ids out of a table or puts them into one, but neither file is "
            f"a table ({tables}). An array of ids is extracted with {option('name')}."
        )
    if path.resolve() == carrying.destination.resolve():
        raise Error(f"{path} is also the output. Give {option('ids')} a file of its own.")
    with about(whole.path):
        lists = [name for name, tensor in whole.tensors.items() if len(tensor.shape) > 1]
        name = id_column(
            [each for each in whole.table.names if each not in lists], carrying.id_column
        )
        ids = Carried(whole.table, [name], _rows_of(whole.table, reading))
    if name not in reading.names:
        tensors = {key: each for key, each in whole.tensors.items() if key != name}
        unread = {key: why for key, why in whole.unread.items() if key != name}
        whole = replace(whole.holding(tensors), unread=unread)
    source = _selected(whole, reading, carrying)
    if any(tensor.shape[:1] != (len(ids.rows),) for tensor in source.picked.values()):
        refuse_given("The rows must stay with their ids", shape=reading.shape)
    with writing_ids(path, ids, overwrite=carrying.overwrite, inputs=source.paths) as notes:
        wrote = f"Wrote {counted(len(ids.rows), 'id')} from {name!r} to {path}."
        yield source.noting(wrote, *notes)


def _with_ids(path: PathLike, reading: ReadOptions, ids: Path, column: str | None) -> Source:
    """The ids are those of the whole input, so that `rows` picks the same of both."""
    from narrowcast.files.columns.ids import read_ids

    whole = open_source(path, reading.without("rows"))
    if whole.table and len(whole.table.names) > 1 and not reading.names:
        raise Error(
            f"{whole.path} has the columns {listed(whole.table.names)}, which are all kept, so "
            f"leave out {option('ids')}. Or pick its vectors alone with {option('name')}."
        )
    table, name = read_ids(ids, column, reading.spool_folder)
    vectors = whole.one()
    if name in whole.narrowed().tensors:
        raise Error(f"{whole.path} and {ids} both have a column {name!r}.")
    if vectors.shape[:1] != (table.rows,):
        has_header = ids.suffix.lower() in (".csv", ".tsv")
        raise Error(
            f"{ids} has {counted(table.rows, 'id')}{' under its header' * has_header}, "
            f"but {whole.path} is {vectors}. Each row of the whole input needs one."
        )
    source = select(replace(whole.narrowed(), unread={}), ReadOptions(rows=reading.rows))
    carried = Carried(table, [name], _rows_of(table, reading.without("shape")))
    return replace(source, carried=carried).also_reading(ids)
