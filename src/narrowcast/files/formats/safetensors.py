"""safetensors: the length of a JSON header, the header, and then arrays with no gaps.

A packed type that the format cannot name is stored as U8, as real checkpoints do.
`stored_scales` records what such bytes mean.
"""

import functools
import json
import math
import struct
from collections.abc import Mapping
from typing import Any

from narrowcast.dtypes import DTYPES
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, Spec, checked_shape
from narrowcast.files.formats import Backend, Metadata, diagnosis
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, about, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.strict_json import is_list_of_counts, parse_object
from narrowcast.layout import Shape

MAX_HEADER_BYTES = 100_000_000
_LENGTH = struct.Struct("<Q")
_METADATA = "__metadata__"
_TYPES = {dtype.safetensors: dtype for dtype in DTYPES.values() if dtype.safetensors}


def can_name(spec: Spec) -> bool:
    """Whether the header can describe `spec`, with rows of whole bytes, as PyTorch needs them."""
    row_bits = spec.dtype.bits * (spec.shape[-1] if spec.shape else 1)
    return spec.dtype.safetensors is not None and row_bits % 8 == 0


def read(file: Input, options: ReadOptions) -> Source:
    header, start = _read_header(file)
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise Error(f"{_METADATA} must map text to text.")
    arrays, unread, spans = {}, {}, {}
    for name, fields in header.items():
        with about(f"the tensor {name!r}"):
            tag, shape, span = _read_fields(fields)
            spans[name] = span
            if tag in _TYPES:
                arrays[name] = DenseArray(shape, _TYPES[tag], file, start + span.start)
            else:
                unread[name] = f"has the type {tag[:20]!r}, which narrowcast lacks"
    end = start + _check_no_gaps(spans)
    file.check_not_far_past(end)
    if file.size == end:
        return Source.of(file, arrays, metadata=metadata, unread=unread)
    if file.size > end or not options.salvage:
        hint = diagnosis.salvage_hint("tensors")
        raise Error(
            f"the header describes {end:,} bytes, but the file has {file.size:,}.\n"
            + (hint if file.size < end else "Something was added at the end.")
        )
    kept = {name: a for name, a in arrays.items() if a.offset + a.nbytes <= file.size}
    lost = [name for name in arrays if name not in kept]
    note = Loss(f"{file.path} is cut short: lost {listed(lost)}.")
    return Source.of(file, kept, [note], metadata=metadata, unread=unread)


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


def _read_fields(fields: object) -> tuple[str, Shape, range]:
    """A tensor's type tag, its shape, and where its bytes lie after the header."""
    match fields:
        case {"dtype": str(tag), "shape": sizes, "data_offsets": [begin, end] as offsets} if (
            is_list_of_counts(sizes) and is_list_of_counts(offsets) and begin <= end
        ):
            shape, bits = _measured(tag, *sizes)
        case _:
            raise Error("it must have a dtype, a shape and two data_offsets, in order.")
    if bits not in (None, 8 * (end - begin)):
        spec = Spec(shape, _TYPES[tag])
        raise Error(f"{spec} does not take the {end - begin:,} bytes that it is given.")
    return tag, shape, range(begin, end)


@functools.lru_cache
def _measured(tag: str, *sizes: int) -> tuple[Shape, int | None]:
    """The shape, and the bits that it takes if the type is known. Most tensors repeat another's."""
    shape = checked_shape(sizes)
    return shape, math.prod(shape) * _TYPES[tag].bits if tag in _TYPES else None


def _check_no_gaps(spans: Mapping[str, range]) -> int:
    """Return where the data ends."""
    end = 0
    for name, span in sorted(spans.items(), key=lambda item: (item[1].start, item[1].stop)):
        if span.start != end:
            raise Error(
                f"tensors must follow one another with no gap or overlap, but {name!r} starts "
                f"at {span.start:,} and the one before ends at {end:,}."
            )
        end = span.stop
    return end


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    if _METADATA in specs:
        raise Error(f"a tensor cannot be called {_METADATA}.")
    # With the widest types first, every array is aligned to its type.
    ordered = dict(sorted(specs.items(), key=lambda item: -item[1].dtype.bits))
    fields, offset = {}, 0
    for name, spec in ordered.items():
        span = offset, (offset := offset + spec.nbytes)
        fields[name] = {"dtype": spec.dtype.safetensors, "shape": spec.shape, "data_offsets": span}
    header: dict[str, object] = {_METADATA: dict(metadata)} if metadata else {}
    header |= {name: fields[name] for name in specs}
    text = json.dumps(header, separators=(",", ":"), check_circular=False)
    padded = text.encode() + b" " * (-len(text) % 8)
    if len(padded) > MAX_HEADER_BYTES:
        raise Error(f"the header would pass safetensors' limit of {MAX_HEADER_BYTES:,} bytes.")
    return draft.lay_out(_LENGTH.pack(len(padded)) + padded, ordered)


BACKEND = Backend(read, lay_out, can_name=can_name)
