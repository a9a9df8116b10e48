"""The pieces of a GGUF header: numbers, text and typed values, all little-endian.

A value keeps its type in Python: a NumPy scalar, a NumPy vector, a `str`, or a list of text or of
other arrays.
"""

import struct
from typing import Any

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.formats import Metadata
from narrowcast.files.io.input import Input

MAGIC = b"GGUF"
VERSION = 3
MAX_RANK = 4
MAX_HEADER_BYTES = 100_000_000
# The largest tokenizers have under a million tokens and merges. Each item costs Python's time.
MAX_ITEMS = 4_000_000
_MAX_DEPTH = 8
_FIRST_READ = 1 << 16

_TEXT, _ARRAY = 8, 9
_NUMBER_TYPES = {
    tag: np.dtype(name)
    for tag, name in enumerate(("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?"))
} | {10: np.dtype("<u8"), 11: np.dtype("<i8"), 12: np.dtype("<f8")}
_TAGS = {dtype: tag for tag, dtype in _NUMBER_TYPES.items()}
_LENGTH = struct.Struct("<Q")


def alignment_of(metadata: Metadata) -> int:
    value = metadata.get("general.alignment", 32)
    if type(value) not in (int, np.uint32) or value not in [2**power for power in range(31)]:
        raise Error(f"general.alignment must be a uint32 and a power of two, but is {value!r:.40}.")
    return int(value)


class HeaderReader:
    """Reads on from the start of a file. No count is believed until its bytes are there."""

    def __init__(self, file: Input) -> None:
        self._file, self._data, self._items = file, b"", 0
        self.position = 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        self._reach(self.position)
        return self._data[start : self.position]

    def expect(self, count: int, what: str, least_bytes: int) -> None:
        """Refuse a `count` of things that the rest of the file is too short for."""
        self._items += count
        end = self.position + count * least_bytes
        if self._items > MAX_ITEMS:
            raise Error(
                f"the header claims {count:,} {what}, but may have at most {MAX_ITEMS:,} items in "
                "all. It is damaged."
            )
        self._reach(end)

    def texts(self, count: int) -> list[str]:
        """Some tokenizers have bytes that are not UTF-8. Those come through unchanged."""
        texts, data, end, length_at = [], self._data, self.position, _LENGTH.unpack_from
        for _ in range(count):
            start = end + _LENGTH.size
            if start > len(data):
                data = self._reach(start)
            end = start + length_at(data, end)[0]
            if end > len(data):
                data = self._reach(end)
            texts.append(data[start:end].decode("utf-8", "surrogateescape"))
        self.position = end
        return texts

    def value(self) -> Any:
        (tag,) = self.numbers("I")
        if tag == _ARRAY:
            return self._array(depth=1)
        return self.texts(1)[0] if tag == _TEXT else self._vector(tag, 1)[0]

    def _array(self, depth: int) -> Any:
        tag, count = self.numbers("IQ")
        if tag == _TEXT:
            self.expect(count, "strings", _LENGTH.size)
            return self.texts(count)
        if tag != _ARRAY:
            return self._vector(tag, count)
        if depth == _MAX_DEPTH or count > 2**16:
            raise Error(f"it claims {count:,} arrays within an array, {depth} deep. It is damaged.")
        self.expect(count, "arrays", 12)
        self._items += 15 * count  # An array takes as long to read as that many strings.
        return [self._array(depth + 1) for _ in range(count)]

    def _vector(self, tag: int, count: int) -> Any:
        if tag not in _NUMBER_TYPES:
            raise Error(f"GGUF has no value type {tag:,}. The file is damaged.")
        return np.frombuffer(self.take(count * _NUMBER_TYPES[tag].itemsize), _NUMBER_TYPES[tag])

    def _reach(self, end: int) -> bytes:
        if end > len(self._data):
            if end > MAX_HEADER_BYTES:
                raise Error(
                    f"the header claims {end:,} bytes or more, but may have at most "
                    f"{MAX_HEADER_BYTES:,}. It is damaged."
                )
            have = len(self._data)
            self._data += self._file.peek(have, max(end - have, have, _FIRST_READ))
            if end > len(self._data):
                raise Error(
                    f"the header needs {end:,} bytes or more, but the file has "
                    f"{len(self._data):,}. It is cut short or damaged: fetch it again."
                )
        return self._data


def packed_text(text: str) -> bytes:
    try:
        data = text.encode("utf-8", "surrogateescape")
    except UnicodeError:
        raise Error(f"{text!r:.40} is not valid Unicode.") from None
    return _LENGTH.pack(len(data)) + data


def packed_value(value: object) -> bytes:
    """A value after its type. Python's numbers get 32 bits if they fit, as llama.cpp expects."""
    if isinstance(value, str):
        return struct.pack("<I", _TEXT) + packed_text(value)
    if isinstance(value, list | tuple) or np.ndim(value):  # type: ignore[arg-type]
        return struct.pack("<I", _ARRAY) + _packed_array(value)
    number = _typed(value, ("<u4", "<i4"))
    return struct.pack("<I", _TAGS[number.dtype]) + number.tobytes()


def _packed_array(items: Any) -> bytes:
    if not isinstance(items, np.ndarray) or items.ndim > 1 or items.dtype.kind == "U":
        if all(isinstance(item, str) for item in items):
            return struct.pack("<IQ", _TEXT, len(items)) + b"".join(map(packed_text, items))
        if all(isinstance(item, list | tuple | np.ndarray) for item in items):
            return struct.pack("<IQ", _ARRAY, len(items)) + b"".join(map(_packed_array, items))
    vector = _typed(items, ("<i4",))
    return struct.pack("<IQ", _TAGS[vector.dtype], len(vector)) + vector.tobytes()


def _typed(value: Any, narrow_integers: tuple[str, ...]) -> np.ndarray[Any, Any]:
    items = value if isinstance(value, list | tuple) else [value]
    is_mixed = items is value and not all(map(np.isscalar, items))
    if is_mixed or (array := np.asarray(value)).dtype.newbyteorder("<") not in _TAGS:
        raise Error(f"GGUF holds text, numbers, and lists of one of those, but not {value!r:.60}.")
    if not any(isinstance(item, np.generic | np.ndarray) for item in items):
        for narrow in ("<f4",) if array.dtype.kind == "f" else narrow_integers:
            with np.errstate(over="ignore"):
                narrowed = array.astype(narrow)
            is_held = np.isclose(narrowed, array, rtol=1e-7 * (narrow == "<f4"), atol=0)
            if array.dtype.kind != "b" and is_held.all():
                return narrowed
    return array.astype(array.dtype.newbyteorder("<"))
