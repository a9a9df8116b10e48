"""What llama-imatrix writes under the suffixes of `SUFFIXES`: GGUF, or its older format.

That is a count of entries, each with a name, a count of calls and a vector of float32. Any stacked
experts' vectors are joined into one.
"""

import struct
from pathlib import Path

from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray
from narrowcast.files.formats import diagnosis
from narrowcast.files.formats.gguf.header import MAGIC
from narrowcast.files.formats.gguf.reading import MAX_TENSORS, read
from narrowcast.files.io.input import Input
from narrowcast.files.io.paths import input_at
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source

SUFFIXES = (".dat", ".imatrix")
_COUNT = struct.Struct("<i")
_LONGEST_NAME = 1024


def open_imatrix(path: Path) -> Source:
    file = input_at(path)
    file.format = "gguf"
    with about(path):
        if file.peek(0, len(MAGIC)) == MAGIC:
            return read(file, ReadOptions())
        arrays, at = {}, _COUNT.size
        for _ in range(_count(file, 0, MAX_TENSORS)):
            length = _count(file, at, _LONGEST_NAME)
            name = file.peek(at + _COUNT.size, length).decode(errors="replace")
            at += length + 3 * _COUNT.size
            size = _count(file, at - _COUNT.size, (file.size - at) // FLOAT32.itemsize)
            arrays[name] = DenseArray((size,), FLOAT32, file, at)
            at += arrays[name].nbytes
    return Source.of(file, arrays)


def _count(file: Input, offset: int, most: int) -> int:
    count: int = _COUNT.unpack(file.peek(offset, _COUNT.size).ljust(_COUNT.size, b"\xff"))[0]
    if not 0 < count <= most:
        hint = diagnosis.signature_hint(file)
        raise Error(f"it is cut short, or not a file of llama-imatrix. {hint}".strip())
    return count
