"""NumPy's .npy. NumPy reads and writes the header; nothing is ever unpickled."""

import io
import re
import tokenize
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as numpy_format
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, DTYPES, UINT8, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, Spec, StoredArray, checked_shape
from narrowcast.files.formats import Backend, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import transfer

MAX_HEADER_BYTES = 10_000
# How much of a column-major file is mapped at once, which bounds what stays resident.
_WINDOW_BYTES = 32 << 20
# From this length on, reading a run costs less than mapping its pages.
_LONG_RUN_BYTES = 8 << 10
_BAD_HEADER = (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError)


class NotNumbersError(Error):
    """An array of text, objects, records or complex numbers, or of a type that has no name."""

    def __init__(self, why: str) -> None:
        super().__init__(f"the array {why}.")
        self.why = why


@dataclass(frozen=True, eq=False)
class ColumnMajorArray(StoredArray):
    file: Input
    offset: int
    is_big_endian: bool

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        values = out.view(self.dtype.storage).reshape(chunk.shape)
        # The file has one run for each column, so gather those before transposing.
        room, run = scratch.take(len(out)), self.dtype.nbytes(chunk.shape[0])
        has_whole_rows = chunk.shape[1:] == self.shape[1:]
        if isinstance(self.file, LocalInput) and has_whole_rows and run >= _LONG_RUN_BYTES:
            start, stride = map(self.dtype.nbytes, (chunk.origin[0], self.shape[0]))
            self.file.read_rows(self.offset + start, stride, room.reshape(-1, run))
            gathered = room.view(self._stored_type).reshape(chunk.shape[::-1])
        else:
            gathered = room.view(self.dtype.storage).reshape(chunk.shape[::-1])
            self._gather_by_windows(chunk, gathered)
        transfer(Operand.of(gathered.T), Operand.of(values), is_fresh=True)

    def _gather_by_windows(self, chunk: Chunk, gathered: NDArray[Any]) -> None:
        last, step = chunk.slices[-1], max(_WINDOW_BYTES * self.shape[-1] // self.nbytes, 1)
        for first in range(last.start, last.stop, step):
            window = self._columns(first, min(first + step, last.stop), self.file.map_part)
            gathered[first - last.start :][:step] = window[chunk.slices[:-1]].T

    @property
    def _stored_type(self) -> np.dtype[Any]:
        return self.dtype.storage.newbyteorder(">" if self.is_big_endian else "<")

    def load(self) -> Operand:
        values = self._columns(0, self.shape[-1], self.file.map)
        return Operand.of(values.astype(self.dtype.storage, copy=False), self.dtype)

    def _columns(self, first: int, stop: int, mapper: Callable[[int, int], Bytes]) -> NDArray[Any]:
        column_bytes = self.nbytes // self.shape[-1]
        data = mapper(self.offset + first * column_bytes, (stop - first) * column_bytes)
        return data.view(self._stored_type).reshape((*self.shape[:-1], stop - first), order="F")


@dataclass(frozen=True, eq=False)
class SpreadArray(StoredArray):
    """Codes of under 8 bits that each have a byte to themselves, as ml_dtypes saves them."""

    inner: StoredArray

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        codes = Operand.of(self.inner.read_bytes(chunk, scratch).reshape(chunk.shape), self.dtype)
        transfer(codes, over(out, self.dtype, chunk.shape), is_fresh=True)


def holding(dtype: DType, stored: StoredArray) -> StoredArray:
    """The array of `dtype` that `stored` holds, given the two as `read_header` returns them."""
    return stored if stored.dtype is dtype else SpreadArray(stored.shape, dtype, stored)


def read(file: Input, options: ReadOptions) -> Source:
    dtype, array = read_header(file, options)
    offset = array.offset
    file.check_not_far_past(offset + array.nbytes)
    if isinstance(array, ColumnMajorArray) and file.size != offset + array.nbytes:
        hint = "It is stored column by column, so no whole rows can be salvaged."
        raise diagnosis.size_error(file, offset, array, hint)
    spec, notes = diagnosis.check_size(file, offset, array, options)
    return Source.of(file, {UNNAMED: holding(dtype, replace(array, shape=spec.shape))}, notes)


def read_header(file: Input, options: ReadOptions) -> tuple[DType, DenseArray | ColumnMajorArray]:
    """The type of the values, and the array that the header promises: bytes, for a packed type."""
    start = file.peek(0, MAX_HEADER_BYTES)
    # NumPy saves ml_dtypes' float8_e5m2 under a name that it cannot read itself.
    renamed = re.sub(rb"'descr': '[<>|]f1'", b"'descr': '|V1'", start, count=1)
    given = options.dtype if renamed == start else DTYPES["float8_e5m2"]
    stream = io.BytesIO(renamed)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first_version = numpy_format.read_magic(stream) == (1, 0)
            readers = (numpy_format.read_array_header_2_0, numpy_format.read_array_header_1_0)
            sizes, is_column_major, described = readers[is_first_version](stream)
    except _BAD_HEADER as error:
        hint = diagnosis.signature_hint(file, expected=numpy_format.MAGIC_PREFIX)
        raise Error(
            f"this is not a .npy header of at most {MAX_HEADER_BYTES:,} bytes "
            f"({str(error)[:100]}). {hint}"
        ) from None
    shape, dtype = checked_shape(sizes), _number_type(described, given)
    is_reordered = is_column_major and len(shape) > 1 and all(shape)
    kind = ColumnMajorArray if is_reordered else DenseArray
    stored = UINT8 if dtype.is_packed else dtype
    return dtype, kind(shape, stored, file, stream.tell(), described.byteorder == ">")


def _number_type(described: np.dtype[Any], given: DType | None) -> DType:
    if described.name in DTYPES:
        return DTYPES[described.name]
    if described.kind != "V" or described.names or described.itemsize > 2 or described.shape:
        what = "pickled objects, which are never read" if described.hasobject else described
        raise NotNumbersError(f"holds {what}, and not real numbers")
    if given is None or given is BINARY or given.nbytes(1) != described.itemsize:
        example = "bfloat16" if described.itemsize == 2 else "float8_e4m3fn"
        raise NotNumbersError(
            f"holds {described.itemsize}-byte values of a type that NumPy could not name: "
            f"say which, as in {option('from_', example)}"
        )
    return given


def header_of(spec: Spec) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": spec.dtype.storage.str, "fortran_order": False, "shape": spec.shape}
    numpy_format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    (spec,) = specs.values()
    return draft.lay_out(header_of(spec), specs)


BACKEND = Backend(read, lay_out)
