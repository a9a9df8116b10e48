"""Numbers as the shortest text that reads back to the same bits."""

import contextlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.errors import Error
from narrowcast.files.arrays import Spec, StoredArray
from narrowcast.files.formats import Metadata
from narrowcast.files.io.drafts import Draft
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import import_extra
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.walk.transfer import real_values

# Fewer values than this are written in less time than it takes to import pyarrow.
FAST_VALUES = 1 << 16
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_VALUES_A_CHUNK = 1 << 17
# The shortest digits of one float32 read back as its neighbour by way of float64, as most readers
# go. It is the only such value, and one more digit cures it.
_TRAP, _TRAP_TEXTS = np.float32(7.0385307e-26), (b"7.038531e-26", b"7.0385307e-26")


def check(specs: Mapping[str, Spec]) -> None:
    (spec,) = specs.values()
    if not spec.size:
        raise Error(f"text cannot keep the shape of an array with no values, {spec}. Write .npy.")


def export(draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
    (array,) = arrays.values()
    delimiter = _DELIMITERS.get(draft.name[-4:].lower(), ",")
    is_fast = array.size >= FAST_VALUES and importlib.util.find_spec("pyarrow")
    spell = _spell_fast if is_fast else _spell

    def text_of(chunk: Chunk) -> bytes | memoryview:
        values = real_values(array.read(chunk, Scratch())).reshape(-1)
        if values.dtype in (np.float16, np.bool_):
            values = values.astype(np.float32 if values.dtype == np.float16 else np.uint8)
        ends_row = np.zeros(len(values), np.uint8)
        ends_row[(-1 - chunk.position) % array.matrix[1] :: array.matrix[1]] = 1
        text = spell(values, ends_row, (delimiter, "\n"))
        has_trap = values.dtype == np.float32 and (np.abs(values) == _TRAP).any()
        return bytes(text).replace(*_TRAP_TEXTS) if has_trap else text

    chunks = Chunks.of(array.shape, array.dtype.bits, values=_VALUES_A_CHUNK)
    with draft.path.open("wb") as file, contextlib.closing(ordered_map(text_of, chunks)) as texts:
        file.writelines(texts)


def _spell(values: NDArray[Any], ends_row: NDArray[np.uint8], endings: tuple[str, str]) -> bytes:
    return "".join(np.char.add(values.astype(str), np.array(endings)[ends_row]).tolist()).encode()


def _spell_fast(
    values: NDArray[Any], ends_row: NDArray[np.uint8], endings: tuple[str, str]
) -> memoryview:
    arrow, compute = (import_extra(name, "csv") for name in ("pyarrow", "pyarrow.compute"))

    def wrapped(array: NDArray[Any]) -> Any:
        buffers = [None, arrow.py_buffer(array)]  # `arrow.array` would import pandas.
        return arrow.Array.from_buffers(arrow.type_for_alias(array.dtype.name), len(array), buffers)

    digits, kinds = wrapped(values).cast("string"), ends_row
    if (
        values.dtype.kind == "f"
        and (is_whole := np.isfinite(values) & (values == np.trunc(values))).any()
    ):
        # pyarrow writes 1 for 1.0, which would read back as an integer, and -0 as 0.
        has_exponent = compute.match_substring(digits, "e").cast("uint8")
        kinds = kinds + 2 * (
            is_whole > np.frombuffer(has_exponent.buffers()[1], np.uint8, len(values))
        ).view(np.uint8)
    choices = arrow.array([*endings, *(".0" + ending for ending in endings)], "string")
    joined = compute.binary_join_element_wise(digits, choices.take(wrapped(kinds)), "")
    _, offsets, text = joined.buffers()
    return memoryview(text)[: np.frombuffer(offsets, np.int32)[len(values)]]
