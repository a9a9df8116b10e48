"""TEXMEX files (.fvecs and the like): each row is its length, as an int32, and then its values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, Spec, StoredArray
from narrowcast.files.formats import Backend, FileName, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import Loss
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand

MAX_COLUMNS = 1 << 22
_PREFIX = 4


@dataclass(frozen=True, eq=False)
class PrefixedArray(StoredArray):
    """Rows whose prefixes are checked as they are read."""

    file: Input

    @property
    def columns(self) -> int:
        return self.shape[1]

    @property
    def row_bytes(self) -> int:
        return _PREFIX + self.dtype.nbytes(self.columns)

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        first, column = divmod(chunk.position, self.columns)
        stop = first - (column + chunk.size) // -self.columns
        data = scratch.take((stop - first) * self.row_bytes)
        self.file.read_into(first * self.row_bytes, data)
        values = self.without_prefixes(data, first)
        if values.size == len(out):
            out.reshape(values.shape)[...] = values
        else:
            skip = self.dtype.nbytes(column)
            out[...] = values.reshape(-1)[skip : skip + len(out)]

    def load(self) -> Operand:
        values = self.without_prefixes(self.file.map(0, self.shape[0] * self.row_bytes), 0)
        return Operand.of(values.view(self.dtype.storage), self.dtype)

    def map_rows(self, chunk: Chunk) -> Operand | None:
        if not isinstance(self.file, LocalInput):
            return None
        first, rows = chunk.origin[0], chunk.shape[0]
        data = self.file.map_ahead(first * self.row_bytes, rows * self.row_bytes)
        return Operand.of(self.without_prefixes(data, first).view(self.dtype.storage), self.dtype)

    def without_prefixes(self, data: Bytes, first_row: int) -> Bytes:
        rows = data.reshape(-1, self.row_bytes)
        lengths = rows[:, :_PREFIX].view("<i4")[:, 0]
        for row in np.flatnonzero(lengths != self.columns)[:1]:
            raise Error(
                f"{self.file.path}: every row must have the first one's {self.columns:,} values, "
                f"but row {first_row + row:,} (from 0) says {lengths[row]:,}.\n"
                + (_other_format(self.file) or "The file is damaged, or its type is another.")
            )
        return rows[:, _PREFIX:]


def read(file: Input, options: ReadOptions) -> Source:
    dtype = options.dtype or FileName.of(file.path, file.format).dtype
    assert dtype is not None
    if dtype.is_packed:
        raise Error(f"a TEXMEX file holds whole bytes, so it cannot be read as {dtype}.")
    columns = int.from_bytes(file.peek(0, _PREFIX), "little", signed=True)
    if not 0 < columns <= MAX_COLUMNS:
        found = f"the first says {columns:,}" if file.peek(0, 1) else "the file is empty"
        raise Error(f"a row has 1 to {MAX_COLUMNS:,} values, but {found}. {_other_format(file)}")
    row_bytes = _PREFIX + dtype.nbytes(columns)
    needed = options.rows_needed  # The rest of a compressed file can stay packed.
    if file.is_lazy and needed and file.peek(needed * row_bytes, 1):
        return Source.of(file, {UNNAMED: PrefixedArray((needed, columns), dtype, file)})
    rows = 1  # There is no count of rows, so a stream is unpacked for as long as rows go on.
    while file.is_lazy and file.peek(rows * row_bytes, _PREFIX) == file.peek(0, _PREFIX):
        rows *= 2
    file.check_not_far_past(rows * row_bytes)
    rows, extra = divmod(file.size, row_bytes)
    array = PrefixedArray((rows, columns), dtype, file)
    _check_ends(array)
    if extra and (not options.salvage or _other_format(file)):
        raise Error(
            f"rows of {columns:,} {dtype} take {row_bytes:,} bytes each, so {rows + 1:,} take "
            f"{(rows + 1) * row_bytes:,}, but the file has {file.size:,}.\n"
            + (_other_format(file) or diagnosis.salvage_hint())
        )
    notes = [Loss(f"{file.path} is cut short: kept its {rows:,} whole rows.")] if extra else []
    return Source.of(file, {UNNAMED: array}, notes)


def _check_ends(array: PrefixedArray) -> None:
    """A row of another length shifts all later ones, so the last prefixes tell if there is one."""
    file, rows, row_bytes = array.file, array.shape[0], array.row_bytes
    prefix = file.peek(0, _PREFIX)
    found = {row: file.peek(row * row_bytes, _PREFIX) for row in (max(rows - 1, 0), rows)}
    if all(prefix.startswith(start) for start in found.values()):
        return
    for _ in array.stream():
        pass
    array.without_prefixes(np.frombuffer(found[rows].ljust(row_bytes, b"\0"), np.uint8), rows)


def _other_format(file: Input) -> str:
    return diagnosis.diskann_hint(file) or diagnosis.signature_hint(file)


@dataclass(frozen=True)
class PrefixedSlot(Slot):
    columns: int
    value_bytes: int

    def write(self, start: int, data: Bytes, scratch: Scratch) -> None:
        row, within_row = divmod(start, self.value_bytes)
        offset = row * _PREFIX + start
        if within_row:  # A chunk is whole rows, or else lies within one.
            self.draft.write(offset + _PREFIX, data)
            return
        count = -(-len(data) // self.value_bytes)
        rows = scratch.take(count * _PREFIX + len(data), offset).reshape(count, -1)
        rows[:, :_PREFIX].view("<i4")[...] = self.columns
        rows[:, _PREFIX:] = data.reshape(count, -1)
        self.draft.write(offset, rows.reshape(-1))


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    ((name, spec),) = specs.items()
    rows, columns = spec.matrix
    if not rows or not 0 < columns <= MAX_COLUMNS:
        raise Error(
            f"a TEXMEX file has at least one row, of 1 to {MAX_COLUMNS:,} values, "
            f"but this is {spec}. Write .npy or .bin."
        )
    draft.begin(b"", rows * _PREFIX + spec.nbytes)
    return {name: PrefixedSlot(draft, 0, spec, columns, spec.dtype.nbytes(columns))}


BACKEND = Backend(read, lay_out)
