"""One GGUF file, checked as strictly as ggml checks it."""

from typing import Any, NamedTuple

from narrowcast.block_types import BlockType
from narrowcast.errors import Error
from narrowcast.files import stored_scales
from narrowcast.files.arrays import DenseArray, checked_shape
from narrowcast.files.formats import diagnosis
from narrowcast.files.formats.gguf import types
from narrowcast.files.formats.gguf.header import (
    MAGIC,
    MAX_RANK,
    VERSION,
    HeaderReader,
    alignment_of,
)
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss, about, dimensions, listed
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.layout import Shape

_MAX_KEYS, MAX_TENSORS = 100_000, 200_000


class _Entry(NamedTuple):
    shape: Shape
    type_number: int
    offset: int


def read(file: Input, options: ReadOptions) -> Source:
    header = HeaderReader(file)
    tensor_count, key_count = _read_counts(file, header)
    metadata = _read_metadata(header, key_count)
    entries = _read_entries(header, tensor_count)
    alignment = alignment_of(metadata)
    start = header.position + -header.position % alignment
    arrays, unread, end = _place(file, entries, start, alignment)
    if end is not None:
        file.check_not_far_past(end)
        if file.size > end + -end % alignment:
            raise Error(
                f"the header describes {end:,} bytes, but the file has {file.size:,}.\n"
                "It is damaged, or something was added at the end."
            )
    ends = {name: start + entry.offset for name, entry in entries.items()}
    ends |= {name: array.offset + array.nbytes for name, array in arrays.items()}
    lost = [name for name, end in ends.items() if end > file.size_up_to(end)]
    if lost and not options.salvage:
        raise Error(
            f"the header describes {max(ends.values()):,} bytes, but the file has {file.size:,}.\n"
            + diagnosis.salvage_hint("tensors")
        )
    notes = [Loss(f"{file.path} is cut short: lost {listed(lost)}.")] if lost else []
    for name in lost:
        arrays.pop(name, None)
    return Source.of(file, arrays, notes, metadata=metadata, unread=unread)


def _read_counts(file: Input, header: HeaderReader) -> tuple[int, int]:
    if file.peek(0, len(MAGIC)) != MAGIC:
        raise Error(f"it does not start with GGUF. {diagnosis.signature_hint(file)}".strip())
    _, version, tensors, keys = header.numbers("IIQQ")
    if version in (2 << 24, VERSION << 24):
        raise Error("it is big-endian. Swap its bytes with the gguf package's gguf-convert-endian.")
    if version not in (2, VERSION):
        raise Error(f"narrowcast reads versions 2 and 3 of GGUF, but this is version {version:,}.")
    if tensors > MAX_TENSORS or keys > _MAX_KEYS:
        raise Error(
            f"the header claims {tensors:,} tensors and {keys:,} keys, but may have at most "
            f"{MAX_TENSORS:,} and {_MAX_KEYS:,}. It is damaged."
        )
    return tensors, keys


def _read_name(header: HeaderReader, what: str, taken: dict[str, Any]) -> str:
    (name,) = header.texts(1)
    if name in taken:
        raise Error(f"it has the {what} {name!r:.80} twice, so it is damaged.")
    if name.encode(errors="replace").decode() != name:
        raise Error(f"the name of the {what} {name!r:.80} is not UTF-8, so the file is damaged.")
    return name


def _read_metadata(header: HeaderReader, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for _ in range(count):
        key = _read_name(header, "key", metadata)
        with about(f"the key {key!r:.80}"):
            metadata[key] = header.value()
    if not isinstance(metadata.get(stored_scales.KEY, ""), str):
        raise Error(f"the key {stored_scales.KEY!r} must hold text.")
    return metadata


def _read_entries(header: HeaderReader, count: int) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for _ in range(count):
        name = _read_name(header, "tensor", entries)
        with about(f"the tensor {name!r:.80}"):
            (rank,) = header.numbers("I")
            if rank > MAX_RANK:
                raise Error(f"it claims {rank:,} axes, but GGUF allows {MAX_RANK}.")
            *sizes, type_number, offset = header.numbers(f"{rank}QIQ")
            entries[name] = _Entry(checked_shape(sizes[::-1]), type_number, offset)
    return entries


def _place(
    file: Input, entries: dict[str, _Entry], start: int, alignment: int
) -> tuple[dict[str, DenseArray], dict[str, str], int | None]:
    """The arrays, those of unknown types, and where the last ends if its size is known."""
    arrays, unread, end, is_exact = {}, {}, start, True
    for name, entry in sorted(entries.items(), key=lambda item: item[1].offset):
        offset, expected = start + entry.offset, end + -end % alignment
        if offset % alignment or offset < expected or (is_exact and offset != expected):
            raise Error(
                f"the tensor {name!r:.80} starts at byte {offset:,}, but the one before it leads "
                f"to {expected:,}. The header is damaged."
            )
        with about(f"the tensor {name!r:.80}, of ggml's type {entry.type_number:,}"):
            dtype = types.type_of(entry.type_number)
            if isinstance(dtype, BlockType) and (entry.shape or (1,))[-1] % dtype.values:
                raise Error(f"{dimensions(entry.shape)} is not whole blocks, so it is damaged.")
        end, is_exact = offset, dtype is not None
        if dtype is None:
            unread[name] = f"has ggml's type {entry.type_number:,}, which the gguf package lacks"
            continue
        arrays[name] = DenseArray(entry.shape, dtype, file, offset)
        end += arrays[name].nbytes
    listed_order = {name: arrays[name] for name in entries if name in arrays}
    return listed_order, unread, end if is_exact else None
