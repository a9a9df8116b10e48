"""safetensors: the length of a JSON header, the header, and then arrays with no gaps.

A packed type that the format cannot name is stored as U8, as real checkpoints do.
`stored_scales` records what such bytes mean.
"""

import json
import struct
from collections.abc import Mapping
from typing import Any

from narrowcast.dtypes import DTYPES
from narrowcast.errors import Error
from narrowcast.files.arrays import Contents, DenseArray, Spec, checked_shape
from narrowcast.files.formats import diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.strict_json import is_list_of_counts, parse_object

MAX_HEADER_BYTES = 100_000_000
_LENGTH = struct.Struct("<Q")
_METADATA = "__metadata__"
_TAGS = {
    "bool": "BOOL",
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float6_e2m3fn": "F6_E2M3",
    "float6_e3m2fn": "F6_E3M2",
    "float4_e2m1fn": "F4",
}
_TYPES = {tag: DTYPES[name] for name, tag in _TAGS.items()}


def can_name(spec: Spec) -> bool:
    """Whether the header can describe `spec`, with rows of whole bytes, as PyTorch needs them."""
    row_bits = spec.dtype.bits * (spec.shape[-1] if spec.shape else 1)
    return spec.dtype.name in _TAGS and row_bits % 8 == 0


def read(file: Input, options: ReadOptions) -> Contents:
    header, start = _read_header(file)
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise Error(f"{_METADATA} must map text to text.")
    arrays = {}
    for name, fields in header.items():
        with about(f"the tensor {name!r}"):
            arrays[name] = _read_array(file, start, fields)
    end = _check_no_gaps(arrays, start)
    file.check_not_far_past(end)
    if file.size == end:
        return Contents(arrays, metadata)
    if file.size > end or not options.salvage:
        hint = "If it was cut short, fetch it again, or keep the whole tensors with --salvage."
        raise Error(
            f"the header describes {end:,} bytes, but the file has {file.size:,}.\n"
            + (hint if file.size < end else "Something was added at the end.")
        )
    kept = {name: a for name, a in arrays.items() if a.offset + a.nbytes <= file.size}
    lost = [name for name in arrays if name not in kept]
    return Contents(kept, metadata, [Loss(f"{file.path} is cut short: lost {listed(lost)}.")])


def _read_header(file: Input) -> tuple[dict[str, Any], int]:
    (length,) = _LENGTH.unpack(file.peek(0, _LENGTH.size).ljust(_LENGTH.size, b"\0"))
    start = _LENGTH.size + length
    if length > MAX_HEADER_BYTES:
        raise Error(
            f"a safetensors header has at most {MAX_HEADER_BYTES:,} bytes, but this one claims "
            f"{length:,}. {diagnosis.signature_hint(file)}"
        )
    if start > file.size_up_to(start):
        raise Error(f"the header takes {start:,} bytes, but the file has {file.size:,}.")
    return parse_object("the header", file.peek(_LENGTH.size, length)), start


def _read_array(file: Input, start: int, fields: object) -> DenseArray:
    match fields:
        case {"dtype": str(tag), "shape": sizes, "data_offsets": [begin, end] as offsets} if (
            is_list_of_counts(sizes) and is_list_of_counts(offsets)
        ):
            if tag not in _TYPES:
                raise Error(f"its type must be one of {', '.join(_TYPES)}, but is {tag!r}.")
            array = DenseArray(checked_shape(sizes), _TYPES[tag], file, start + begin)
        case _:
            raise Error("it must have a dtype, a shape and two data_offsets.")
    if array.size * array.dtype.bits != 8 * (end - begin):
        raise Error(f"{array} does not take the {end - begin:,} bytes that it is given.")
    return array


def _check_no_gaps(arrays: Mapping[str, DenseArray], start: int) -> int:
    """Return where the data ends."""
    end = start
    for name, array in sorted(arrays.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        if array.offset != end:
            raise Error(
                f"tensors must follow one another with no gap or overlap, but {name!r} starts "
                f"at {array.offset - start:,} and the one before ends at {end - start:,}."
            )
        end += array.nbytes
    return end


def lay_out(
    draft: Draft, specs: Mapping[str, Spec], metadata: Mapping[str, str]
) -> Mapping[str, Slot]:
    if _METADATA in specs:
        raise Error(f"a tensor cannot be called {_METADATA}.")
    # With the widest types first, every array is aligned to its type.
    ordered = dict(sorted(specs.items(), key=lambda item: -item[1].dtype.bits))
    fields, offset = {}, 0
    for name, spec in ordered.items():
        fields[name] = {
            "dtype": _TAGS[spec.dtype.name],
            "shape": spec.shape,
            "data_offsets": (offset, offset + spec.nbytes),
        }
        offset += spec.nbytes
    header = {_METADATA: dict(metadata)} if metadata else {}
    text = json.dumps(header | {name: fields[name] for name in specs}, separators=(",", ":"))
    padded = text.encode() + b" " * (-len(text) % 8)
    if len(padded) > MAX_HEADER_BYTES:
        raise Error(f"the header would pass safetensors' limit of {MAX_HEADER_BYTES:,} bytes.")
    return draft.lay_out(_LENGTH.pack(len(padded)) + padded, ordered)
