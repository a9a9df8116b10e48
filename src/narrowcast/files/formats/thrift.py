"""Thrift's compact protocol, as far as Parquet's headers and footers use it."""

import io
from typing import Any, NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}


class Struct(dict[int, Any]):
    """Values by the numbers of their fields, and the type of each, so that it can be written."""

    def __init__(self) -> None:
        self.kinds: dict[int, int] = {}


class ThriftList(NamedTuple):
    kind: int
    items: list[Any]


def read_struct(stream: io.BytesIO) -> Struct:
    """What is cut short or makes no sense raises a `LookupError`."""
    struct, field = Struct(), 0
    while tag := stream.read(1)[0]:
        field = field + (tag >> 4) if tag >> 4 else _read(stream, _I16)
        kind = struct.kinds[field] = tag & 15
        struct[field] = None if kind in (_TRUE, _FALSE) else _read(stream, kind)
    return struct


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _STRUCT:
        return read_struct(stream)
    if kind in (_LIST, _SET):
        tag = stream.read(1)[0]
        count = tag >> 4 if tag >> 4 < 15 else _read_varint(stream)
        return ThriftList(tag & 15, [_read(stream, tag & 15) for _ in range(count)])
    count = _read_varint(stream) if kind == _BINARY else _FIXED_BYTES[kind]
    if len(data := stream.read(min(count, 2**31))) < count:
        raise IndexError
    return data


def _read_varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift


def encoded(value: Any, kind: int = _STRUCT) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == _STRUCT:
        parts, last = [], 0
        for field, each in value.items():
            own, step = value.kinds[field], field - last
            parts.append(
                bytes([step << 4 | own] if 0 < step < 16 else [own, *encoded(field, _I16)])
            )
            parts.append(b"" if each is None else encoded(each, own))
            last = field
        return b"".join([*parts, b"\0"])
    if kind in (_LIST, _SET):
        count = len(value.items)
        head = bytes([min(count, 15) << 4 | value.kind]) + _varint(count) * (count >= 15)
        return b"".join([head, *(encoded(each, value.kind) for each in value.items)])
    return bytes(_varint(len(value)) + value if kind == _BINARY else value)


def _varint(number: int) -> bytes:
    data = bytearray()
    while number >= 128:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])
