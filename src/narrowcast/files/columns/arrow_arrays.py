"""Arrow's arrays as NumPy's, and back. pyarrow's own ways would import pandas, which is slow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DTYPES, DType
from narrowcast.files.columns.cells import BadRowError, Values, parse_lists
from narrowcast.files.columns.table import import_arrow

_ARROW_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def is_list(kind: Any) -> bool:
    return str(kind).startswith(("list<", "large_list<", "fixed_size_list<"))


def is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def number_type(kind: Any) -> DType | None:
    return DTYPES.get(_ARROW_NAMES.get(str(kind), str(kind)))


def numbers(array: Any) -> NDArray[Any]:
    """Of an array with no nulls."""
    dtype = number_type(array.type)
    assert dtype is not None
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    if dtype.kind == "bool":
        data = np.unpackbits(data, bitorder="little")
    return data[dtype.nbytes(array.offset) :][: dtype.nbytes(len(array))].view(dtype.storage)


def from_numbers(values: NDArray[Any]) -> Any:
    arrow = import_arrow()
    data = np.packbits(values, bitorder="little") if values.dtype.kind == "b" else values
    kind = arrow.from_numpy_dtype(values.dtype)
    return arrow.Array.from_buffers(kind, len(values), [None, arrow.py_buffer(data)])


def flat_values(array: Any, width: int, *, is_fast: bool) -> NDArray[Any]:
    """The values of numbers, of lists of `width` numbers, or of text that spells such lists."""
    array = getattr(array, "storage", array)
    if array.null_count:
        raise BadRowError(array.is_null().index(True).as_py(), "is null")
    if is_text(array.type):
        return _parsed(array, width, is_fast).reshape(-1)
    if is_list(array.type):
        first = array.offset * width
        if hasattr(array, "offsets"):
            offsets = numbers(array.offsets)
            first, lengths = int(offsets[0]), np.diff(offsets)
            for row in np.flatnonzero(lengths != width)[:1]:
                raise BadRowError(int(row), f"has {lengths[row]:,} values, not {width:,}")
        array = array.values[first : first + len(array) * width]
        if array.null_count:
            raise BadRowError(array.is_null().index(True).as_py() // width, "holds a null")
    return numbers(array)


def _parsed(array: Any, width: int, is_fast: bool) -> Values:
    if str(array.type) == "string_view":
        array = array.cast("large_string")
    _, offsets, data = array.buffers()
    places = np.frombuffer(offsets, np.int32 if str(array.type) == "string" else np.int64)
    own = places[array.offset : array.offset + len(array) + 1]
    return parse_lists(np.frombuffer(data or b"", np.uint8), own, width, is_fast=is_fast)
