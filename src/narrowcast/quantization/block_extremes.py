"""The extremes of each block, as keys: unsigned integers that sort in the order of the floats.

A running maximum of keys starts from zero, merges in any order, and keeps NaN and infinity. So
one loop finds a high, a low (the highest negated value) or a magnitude, and notices bad values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type
from narrowcast.dtypes import FLOAT32, UINT32, UINT64, DType, work_dtype
from narrowcast.jit import Type, Variable, Vector, constant, maximum, plan_cache, select
from narrowcast.jit.lanes import fold
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.operand.form import Block, Form, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Span, Tile, body
from narrowcast.walk.transfer import real_dtype
from narrowcast.walk.walk import Walk

ENDS = ("high", "low")
_BUNDLE = 64


def key_type(source: Form) -> DType:
    return UINT32 if work_dtype(real_dtype(source)) is FLOAT32 else UINT64


def keys_of(span: Span, source: Port, key: Type, ends: int) -> list[Vector]:
    """The keys of the magnitudes, or else of the values and of their negations."""
    values = span.real(source).to(Type("float", key.bits))
    if ends == 1:
        return [abs(values).view(key)]
    bits = values.view(key.signed)
    keys = (bits ^ (bits >> (key.bits - 1) | 1 << (key.bits - 1))).view(key)
    return [keys, ~keys]


def value_of(keys: Vector, ends: int) -> Vector:
    """The floats that keys stand for, and 0 for a block with no values."""
    top = keys.type.bits - 1
    bits = (
        keys
        if ends == 1
        else keys ^ ((~keys.view(keys.type.signed) >> top).view(keys.type) | 1 << top)
    )
    return select(keys == 0, 0, bits).view(Type("float", keys.type.bits))


def to_extremes(keys: NDArray[Any]) -> NDArray[Any]:
    """What `find_extremes` found, as floats: the largest magnitude, or the high and the low."""
    if len(keys) == 2:
        sign = keys.dtype.type(1 << (8 * keys.itemsize - 1))
        keys = np.stack([keys[0], ~keys[1]])
        keys = np.where(keys & sign, keys ^ sign, ~keys)
    return keys.view(f"f{keys.itemsize}")


def to_keys(extremes: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `to_extremes`, in new memory."""
    keys = extremes.view(f"u{extremes.itemsize}").copy()
    if len(keys) == 2:
        sign = keys.dtype.type(1 << (8 * keys.itemsize - 1))
        keys = np.where(keys & sign, ~keys, keys | sign)
        keys[1] = ~keys[1]
    return keys


def find_extremes(source: Operand, sides: Block, ends: int) -> NDArray[Any]:
    """The keys for each end, each in the shape of the grid."""
    if _has_short_rows(source.form, sides):
        return _by_bundles(source, sides, ends)
    walk, keys, room = _plan(source.form, sides, ends)
    memory = np.zeros((walk.threads, ends, room), keys.dtype.storage)
    walk.run(*source.addresses, *memory[0])
    merged = memory.max(axis=0)
    strides = (merged.strides[0], *(stride // 8 for stride in keys.strides))
    return np.ndarray((ends, *keys.shape), merged.dtype, merged, strides=strides)


def _has_short_rows(source: Form, sides: Block) -> bool:
    """Whether it is many rows of a few columns, with a block for each column."""
    if source.scaling or sides != (*[None] * (len(sides) - 1), 1) or source.shape[-1] >= _BUNDLE:
        return False
    is_dense = source.strides == Form.dense(source.dtype, source.shape).strides
    return is_dense and source.size >= _BUNDLE**2 * max(source.shape[-1], 1)


def _by_bundles(source: Operand, sides: Block, ends: int) -> NDArray[Any]:
    """Take bundles of rows as single rows, which fill whole vectors."""
    columns, width = source.shape[-1], source.form.width
    length = _BUNDLE * columns
    bundles = source.restrided((source.form.size // length, length), (length * width, width))
    # The last rows make one more bundle. Seeing some of them twice does no harm.
    last = source.restrided((1, length), bundles.form.strides, (source.form.size - length) * width)
    keys = np.maximum(*(find_extremes(part, (None, 1), ends) for part in (bundles, last)))
    merged: NDArray[Any] = keys.reshape(ends, _BUNDLE, columns).max(axis=1)
    return merged.reshape(ends, *grid_shape(source.shape, sides))


@plan_cache
def _plan(source: Form, sides: Block, ends: int) -> tuple[Walk, Form, int]:
    keys, room = key_grid(source, sides)
    return plan_extremes(source, sides, ends, ends * room * keys.dtype.itemsize), keys, room


def key_grid(source: Form, sides: Block) -> tuple[Form, int]:
    """Where one end's keys go, and room for them that keeps threads off each other's lines."""
    keys = Form.dense(key_type(source), grid_shape(source.shape, sides), source.order)
    return keys, (keys.size // CACHE_LINE + 1) * CACHE_LINE


def plan_extremes(source: Form, sides: Block, ends: int, each_thread: int = 0) -> Walk:
    """The walk takes the source's addresses, then each end's keys, which it raises."""
    keys = Access(key_grid(source, sides)[0], "update", sides, each_thread)
    return Walk(
        _raise_keys, source.shape, {"source": Access(source)} | dict.fromkeys(ENDS[:ends], keys)
    )


@body
def _raise_keys(tile: Tile, *, source: Port, **ends: Port) -> None:
    ports = [ends[name] for name in ENDS if name in ends]
    key = code_type(ports[0].dtype)
    for row in tile.rows():
        running = [Variable(constant(0, key, tile.lanes)) for _ in ports]
        for span in row.spans():
            found = keys_of(span, source, key, len(ports))
            for port, highest, keys in zip(ports, running, found, strict=True):
                keys = select(span.is_live, keys, 0)
                if port.is_constant:
                    highest.value = maximum(highest.value, keys)
                else:
                    span.store(port, maximum(span.load(port), keys))
        for port, highest in zip(ports, running, strict=True):
            if port.is_constant:
                row.pointer(port)[0] = maximum(row.pointer(port)[0], fold(highest.value, maximum))
