"""What to tell someone whose file is not what its name or its header says."""

import codecs
import contextlib
import dataclasses
import re
import struct
from collections.abc import Iterator

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec
from narrowcast.files.io.input import Input
from narrowcast.files.messages import Loss
from narrowcast.files.read_options import ReadOptions

_SIGNATURES = {
    b"\x93NUMPY": "It looks like a NumPy file: name it .npy.",
    b"\x89HDF\r\n": "It looks like an HDF5 file: name it .hdf5.",
    b"GGUF": "It looks like a GGUF file: name it .gguf.",
    b"PAR1": "It looks like a Parquet file: name it .parquet.",
    b"ARROW1": "It looks like an Arrow file: name it .arrow.",
    b"PK\x03\x04": "It looks like a zip archive: name it .npz, or .pt if PyTorch wrote it.",
    b"\x1f\x8b\x08": "It looks gzipped: add .gz to its name.",
    b"version https://git-lfs": "It is a Git LFS pointer: fetch the data with git lfs pull.",
    b"<!doctype html": "It is a web page, so the download failed.",
    b"<!DOCTYPE html": "It is a web page, so the download failed.",
    b"<html": "It is a web page, so the download failed.",
    b"<?xml": "It is an XML page, so the download failed.",
}
_VECS_BY_WIDTH = {4: ".fvecs or .ivecs", 1: ".bvecs", 2: ".hvecs"}
_BIN_BY_WIDTH = {4: ".fbin or .ibin", 1: ".u8bin or .i8bin", 2: ".f16bin", 8: ".dbin or .u64bin"}


def salvage_hint(what: str = "rows") -> str:
    keep = f"keep the whole {what} with {option('salvage', True)}"
    return f"If it was cut short, fetch it again, or {keep}."


def signature_hint(file: Input, *, expected: bytes | None = None) -> str:
    """What the first bytes say that the file is, unless they are the `expected` ones."""
    start = file.peek(0, 32)
    if expected and start.startswith(expected):
        return ""
    return next((hint for mark, hint in _SIGNATURES.items() if start.startswith(mark)), "")


def word_vector_hint(file: Input) -> str:
    """These come as .txt and .bin, which are other formats' suffixes."""
    start = file.peek(0, 256).removeprefix(codecs.BOM_UTF8)
    if re.match(rb"\d+ \d+ ?\r?\n[^ \n]*[^ \n\d.-][^ \n]* ", start):
        return f"It looks like word2vec's vectors: give {option('format', 'word2vec')}."
    if re.match(rb"[^ \n]*[^ \n\d.-][^ \n]*( -?\d[\d.e-]*){2}", start):
        return f"If it has a word and its vector on each line, give {option('format', 'glove')}."
    return ""


@contextlib.contextmanager
def library_faults(
    file: Input, library: str, faults: tuple[type[Exception], ...], signature: bytes
) -> Iterator[None]:
    """Turn the `faults` of a library that reads `file` into refusals. The system's own pass."""
    try:
        yield
    except faults as error:
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        reason, hint = str(error).strip(), signature_hint(file, expected=signature)
        raise Error(f"{file.path}: {library} cannot read it ({reason}). {hint}") from None
    finally:
        file.check_unchanged()


def texmex_hint(file: Input) -> str:
    prefix = file.peek(0, 4)
    columns = int.from_bytes(prefix, "little")
    for width, suffixes in _VECS_BY_WIDTH.items():
        row_bytes = 4 + columns * width
        rows = file.size // row_bytes if file.size in (row_bytes, 2 * row_bytes) else 3
        if columns and all(file.peek(row * row_bytes, 4) == prefix for row in range(rows)):
            return f"It has the layout of TEXMEX rows of {columns:,} values: name it {suffixes}."
    return ""


def diskann_hint(file: Input) -> str:
    rows, columns = struct.unpack("<II", file.peek(0, 8).ljust(8, b"\0"))
    for width, suffixes in _BIN_BY_WIDTH.items():
        size = 8 + rows * columns * width
        if rows * columns and file.size_up_to(size + 1) == size:
            return (
                f"It has the layout of a DiskANN file, {rows:,} x {columns:,}: name it {suffixes}."
            )
    return ""


def check_size(
    file: Input, offset: int, spec: Spec, options: ReadOptions, hint: str = ""
) -> tuple[Spec, list[str]]:
    """Compare the header with the file's size. A salvage gets the whole rows, and a note."""
    expected = offset + spec.nbytes
    file.check_not_far_past(expected)
    if file.size == expected:
        return spec, []
    if options.salvage and offset <= file.size < expected and spec.shape:
        rows = (file.size - offset) * 8 // (spec.matrix[1] * spec.dtype.bits)
        note = Loss(f"{file.path} is cut short: kept {rows:,} of its {spec.shape[0]:,} rows.")
        return dataclasses.replace(spec, shape=(rows, *spec.shape[1:])), [note]
    is_short = file.size < expected
    raise size_error(file, offset, spec, f"{hint} {salvage_hint() if is_short else ''}".strip())


def size_error(file: Input, offset: int, spec: Spec, hint: str) -> Error:
    return Error(
        f"the header says {spec} ({offset + spec.nbytes:,} bytes), but the file has "
        f"{file.size:,}.\n{hint or 'The header is wrong, or something was added at the end.'}"
    )
