"""DiskANN and big-ann files: a count of rows and of columns, then the values.

A ground-truth file is two arrays under that one header: all the ids, then all the distances.
"""

import math
import struct
from collections.abc import Mapping

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT32, INT32, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, DenseArray, Spec, checked_shape
from narrowcast.files.formats import GROUND_TRUTH, Backend, FileName, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input
from narrowcast.files.messages import dimensions
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.layout import Shape

_HEADER = struct.Struct("<II")
# cuVS writes this one, with no flag, when a count does not fit in 32 bits.
_WIDE_HEADER = struct.Struct("<QQ")
_TYPES_BY_BITS = {
    4: ("int4", "uint4"),
    8: ("uint8", "int8"),
    16: ("float16", "bfloat16"),
    32: ("float32", "int32"),
    64: ("float64", "int64"),
}


def read(file: Input, options: ReadOptions) -> Source:
    name = FileName.of(file.path, file.format)
    dtype = options.dtype or name.dtype
    offset, shape = _read_header(file)
    bits = _bits_that_fit(file, offset, shape)
    # Ground truth takes 64 bits a neighbour, or 32 if it has ids alone, which no .fbin does.
    may_be_truth = (bits == 32 and name.dtype in (None, INT32)) or (
        bits == 64 and name.dtype in (None, INT32, FLOAT32)
    )
    if may_be_truth and (name.suffix == ".gt" or set(options.names) & set(GROUND_TRUTH)):
        return _read_ground_truth(file, offset, shape, options.dtype or name.id_dtype)

    hint = _truth_hint(file, offset, shape) if may_be_truth and bits == 64 else _width_hint(bits)
    other_format = "" if bits else diagnosis.signature_hint(file) or diagnosis.texmex_hint(file)
    if dtype is None:
        no_fit = f"No type fits its {file.size:,} bytes. Give {option('from_')}."
        raise Error(
            f"the header says {dimensions(shape)}, but neither it nor the suffix names a type.\n"
            + (hint or other_format or no_fit)
        )
    spec = Spec(shape, dtype)
    if name.cropped_rows is not None and name.cropped_rows < shape[0]:
        cropped = Spec((name.cropped_rows, shape[1]), dtype)
        spec = cropped if file.size == offset + cropped.nbytes else spec
    if other_format and file.size != offset + spec.nbytes:
        raise diagnosis.size_error(file, offset, spec, other_format)
    found, notes = diagnosis.check_size(file, offset, spec, options, hint)
    if spec.shape != shape:
        notes = [f"{file.path} is a crop: it has {spec.shape[0]:,} rows of {shape[0]:,}."]
    array = DenseArray(checked_shape(found.shape), dtype, file, offset)
    return Source.of(file, {UNNAMED: array}, notes)


def _read_header(file: Input) -> tuple[int, Shape]:
    start = file.peek(0, _WIDE_HEADER.size)
    if len(start) < _HEADER.size:
        raise Error(f"the header takes {_HEADER.size} bytes, but the file has {len(start)}.")
    # As counts, eight digits and letters would make a file of exabytes.
    if start[:1].isdigit() and (hint := diagnosis.word_vector_hint(file)) and min(start[:8]) >= 10:
        raise Error(f"it starts with text, and not with DiskANN's two counts.\n{hint}")
    shape = _HEADER.unpack_from(start)
    wide = _WIDE_HEADER.unpack(start) if len(start) == _WIDE_HEADER.size else shape
    count = max(math.prod(shape), math.prod(wide) if math.prod(wide) < 2**48 else 0)
    file.check_not_far_past(len(start) + 8 * count)
    is_narrow = len(start) < _WIDE_HEADER.size or _bits_that_fit(file, _HEADER.size, shape)
    if not is_narrow and _bits_that_fit(file, _WIDE_HEADER.size, wide):
        return _WIDE_HEADER.size, wide
    return _HEADER.size, shape


def _bits_that_fit(file: Input, offset: int, shape: Shape) -> int | None:
    """The width of a value, going by the file's size."""
    count = math.prod(shape)
    widths = (32, 8, 16, 64, 4, 6, 2)
    return next((bits for bits in widths if -(-count * bits // 8) == file.size - offset), None)


def _width_hint(bits: int | None) -> str:
    if bits not in _TYPES_BY_BITS:
        return ""
    width = f"{bits}-bit" if bits < 8 else f"{bits // 8}-byte"
    choices = " or ".join(option("from_", name) for name in _TYPES_BY_BITS[bits])
    return f"That size fits {width} values: try {choices}."


def _truth_hint(file: Input, offset: int, shape: Shape) -> str:
    """Ground truth is the size of a file of 8-byte values. Sorted distances tell the two apart."""
    choices = " or ".join(option("name", name) for name in GROUND_TRUTH)
    hint = f"That size fits ground truth: give {choices}."
    first_row = file.peek(offset + 4 * math.prod(shape), 4 * min(shape[1], 1000))
    distances = np.frombuffer(first_row, "<f4").tolist()
    is_ordered = len(distances) > 2 and sorted(distances) in (distances, distances[::-1])
    return hint if is_ordered else f"{hint}\n{_width_hint(64)}"


def _read_ground_truth(file: Input, offset: int, shape: Shape, id_type: DType) -> Source:
    if id_type.bits != 32 or not id_type.is_integer:
        raise Error(f"the ids of ground truth are int32 or uint32, not {id_type}.")
    ids = DenseArray(shape, id_type, file, offset)
    distances = DenseArray(shape, FLOAT32, file, offset + ids.nbytes)
    arrays = (ids,) if file.size == distances.offset else (ids, distances)
    return Source.of(file, dict(zip(GROUND_TRUTH, arrays, strict=False)))


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    names = GROUND_TRUTH if len(specs) > 1 else tuple(specs)
    shapes = [specs[name].matrix for name in names]
    if len(set(shapes)) > 1:
        found = " and ".join(map(dimensions, shapes))
        raise Error(f"neighbors and distances must have one shape, but are {found}.")
    header = (_HEADER if max(shapes[0]) < 2**32 else _WIDE_HEADER).pack(*shapes[0])
    return draft.lay_out(header, {name: specs[name] for name in names})


BACKEND = Backend(read, lay_out)
