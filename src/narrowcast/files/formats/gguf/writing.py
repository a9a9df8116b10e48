"""The header of a new GGUF file, and the places of its tensors."""

import struct
from collections.abc import Mapping

from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import Spec
from narrowcast.files.formats import Metadata
from narrowcast.files.formats.gguf import types
from narrowcast.files.formats.gguf.header import (
    MAGIC,
    MAX_HEADER_BYTES,
    MAX_RANK,
    VERSION,
    alignment_of,
    packed_text,
    packed_value,
)
from narrowcast.files.io.drafts import Draft, Slot
from narrowcast.files.messages import about

_LONGEST_NAME = 63


def lay_out(draft: Draft, specs: Mapping[str, Spec], metadata: Metadata) -> Mapping[str, Slot]:
    metadata = _without_idle_records(metadata)
    alignment = alignment_of(metadata)
    pieces = [MAGIC, struct.pack("<IQQ", VERSION, len(specs), len(metadata))]
    for key, value in metadata.items():
        with about(f"the key {key!r}"):
            pieces += [packed_text(key), packed_value(value)]
    offsets, end = {}, 0
    for name, spec in specs.items():
        with about(f"the tensor {name!r}"):
            pieces.append(_entry(name, spec, end))
        offsets[name] = end
        end += spec.nbytes + -spec.nbytes % alignment
    header = b"".join(pieces)
    if len(header) > MAX_HEADER_BYTES:
        raise Error(f"the header would pass the limit of {MAX_HEADER_BYTES:,} bytes.")
    start = len(header) + -len(header) % alignment
    draft.begin(header, start + end)
    return {name: Slot(draft, start + offsets[name], spec) for name, spec in specs.items()}


def _without_idle_records(metadata: Metadata) -> Metadata:
    """ggml's types hold their own scales, so only cut or normalized rows need our metadata."""
    records, _ = stored_scales.from_metadata(metadata)
    for name, record in records.items():
        if record.parts or record.center:
            raise Error(
                f"{name!r} has scales beside its codes, which no reader of GGUF would apply. "
                "Quantize to one of ggml's types, such as q8_0, or write .safetensors."
            )
    if any(any(record.preprocessing) for record in records.values()):
        return metadata
    return {key: value for key, value in metadata.items() if key != stored_scales.KEY}


def _entry(name: str, spec: Spec, offset: int) -> bytes:
    number, rank = types.number_of(spec.dtype), len(spec.shape)
    if number is None:
        raise Error(f"the GGUF format cannot name {spec.dtype}. Write .safetensors.")
    if rank > MAX_RANK:
        raise Error(f"GGUF allows {MAX_RANK} axes, but it is {spec}. Write .safetensors.")
    if len(name.encode(errors="replace")) > _LONGEST_NAME:
        raise Error(f"ggml reads names of at most {_LONGEST_NAME} bytes. Write .safetensors.")
    return packed_text(name) + struct.pack(f"<I{rank}QIQ", rank, *spec.shape[::-1], number, offset)
