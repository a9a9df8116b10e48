"""Calls that skip Python altogether, for jobs that read one NumPy array and fill a new one.

Finding a prepared call, making its result and starting its job take 0.6 µs in Python, which is
twice all that NumPy needs to cast a thousand values. Here one built-in function does all three.
It only repeats what Python has already done for the same arguments, and so checks nothing else.
"""

import ctypes
import enum
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit.compiler import kernel
from narrowcast.jit.control import Variable, loop, when
from narrowcast.jit.job import Job
from narrowcast.jit.launcher import DATA_WORD, as_builtin, pool_state, run_turn
from narrowcast.jit.memory import POINTER, Pointer, stack
from narrowcast.jit.pool import JobWord, call_python
from narrowcast.jit.records import Address, Table, Word, as_words, read
from narrowcast.jit.settings import on_change
from narrowcast.jit.vector import I32, I64, U64, Vector, constant

# Two calls that share one of the 2^12 slots, and take turns, run as slowly as with no shortcut.
_SLOT_BITS = 12
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_TUPLE_ITEMS = tuple.__basicsize__ // 8
# The place of PyArray_NewFromDescr in the table of NumPy's C functions.
_NEW_FROM_DESCR = 94


class _ArrayFields(NamedTuple):
    """NumPy's array object, after CPython's header."""

    data: Word
    rank: Word
    """A C int, and padding."""
    shape: Address
    strides: Address
    base: Word
    dtype: Address


class _DTypeFields(NamedTuple):
    """The start of NumPy's dtype object, which is enough to tell one number type from another."""

    scalar_type: Word
    codes: Word
    """Its kind, letter, byte order and number."""


class _Context(NamedTuple):
    last_miss: Word
    slots: Address
    pool: Address
    none: Address
    array_type: Address
    new_array: Address


class _Route(NamedTuple):
    job: Address
    rank: Word
    shape: Table[Word]
    strides: Table[Word]
    result_strides: Table[Word]
    result_dtype: Address


class _SlotItem(enum.IntEnum):
    """The items of the tuple in a slot, which keeps alive all that the shortcut points to."""

    ROUTE = 0
    OWNERS = 1
    DTYPE = 2
    OPTIONS = 3


Shortcut = tuple[NDArray[np.int64], object]


def shortcut(
    job: Job,
    shape: Sequence[int],
    strides: Sequence[int],
    result_strides: Sequence[int],
    result_dtype: np.dtype[Any],
) -> Shortcut | None:
    """Strides are in bytes. None if the job is so long that it must pause to look for Ctrl-C."""
    if job.words[JobWord.TASKS_A_TURN] < job.tasks:
        return None
    route = _Route(job.words, len(shape), shape, strides, result_strides, id(result_dtype))
    return as_words(route), (job.run, result_dtype)


class Shortcuts:
    """`take(x, *options)` gives the new array, or None if the caller must do the work itself.

    `x` must be a plain NumPy array. A shortcut serves arrays of one type, shape and strides,
    under the very same options, which must be immutable and always as many.
    """

    def __init__(self) -> None:
        self.take: Callable[..., Any] = self._take_first
        self._slots = np.full(1 << _SLOT_BITS, None)
        self._context = np.zeros(1, np.int64).data
        on_change(lambda: self._slots.fill(None))

    def keep(self, found: Shortcut, x: NDArray[Any], *options: object) -> None:
        """Call this after a miss. If another thread has missed since, the entry is only wasted."""
        self._slots[self._context[0]] = *found, x.dtype, *options

    def _take_first(self, *arguments: object) -> None:
        if getattr(sys, "_is_gil_enabled", lambda: True)():  # Nothing else guards the slots.
            fixed = pool_state(), id(None), id(np.ndarray), _numpy_function(_NEW_FROM_DESCR)
            context = as_words(_Context(0, self._slots, *fixed))
            self.take, self._context = as_builtin(_take, context, self._slots), context.data


def _numpy_function(place: int) -> int:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    table_in = ctypes.pythonapi["PyCapsule_GetPointer"]
    table_in.restype = ctypes.POINTER(ctypes.c_int64)
    return int(table_in(ctypes.py_object(capsule), None)[place])


@kernel(POINTER, POINTER, I64)
def _take(context_array: Pointer, arguments: Pointer, count: Vector) -> Vector:
    words, given = context_array.pointer(DATA_WORD, I64), arguments.view(I64)
    context, x = read(_Context, words), _fields(arguments.pointer(0))
    slot = _slot_for(x, given, count)
    entry, result = context.slots.pointer(slot, I64), Variable(context.none.address())
    words[0] = slot
    with when(entry.address() != context.none.address()):
        route = read(_Route, entry.pointer(_TUPLE_ITEMS + _SlotItem.ROUTE).pointer(DATA_WORD))
        with when(_matches(entry + _TUPLE_ITEMS, route, x, given, count)):
            call_python(context.pool, "Py_IncRef", entry)  # Another thread may take the slot.
            result.value = _run(context, route, x)
            call_python(context.pool, "Py_DecRef", entry)
    with when(result.value == context.none.address()):
        call_python(context.pool, "Py_IncRef", context.none)
    return result.value


def _fields(array: Pointer) -> _ArrayFields:
    fields = read(_ArrayFields, array.view(I64) + DATA_WORD)
    shape, strides = fields.shape.view(I64), fields.strides.view(I64)
    return fields._replace(rank=fields.rank.to(I32).to(I64), shape=shape, strides=strides)


def _dtype_fields(dtype: Pointer) -> _DTypeFields:
    return read(_DTypeFields, dtype.view(I64) + DATA_WORD)


def _slot_for(x: _ArrayFields, given: Pointer, count: Vector) -> Vector:
    mixed = Variable(_dtype_fields(x.dtype).codes * _GOLDEN_RATIO)
    for at in loop(1, count):
        mixed.value = (mixed.value + given[at]) * _GOLDEN_RATIO
    for axis in loop(x.rank):
        for word in (x.shape[axis], x.strides[axis]):
            mixed.value = (mixed.value + word) * _GOLDEN_RATIO
    return (mixed.value.to(U64) >> (64 - _SLOT_BITS)).to(I64)


def _matches(
    entry: Pointer, route: _Route, x: _ArrayFields, given: Pointer, count: Vector
) -> Vector:
    kept, seen = map(_dtype_fields, (entry.pointer(_SlotItem.DTYPE), x.dtype))
    has_type = (kept.scalar_type == seen.scalar_type) & (kept.codes == seen.codes)
    is_same = Variable(has_type & (route.rank == x.rank))
    with when(is_same.value):
        for at in loop(count - 1):
            is_same.value &= entry[at + _SlotItem.OPTIONS] == given[at + 1]
        for axis in loop(x.rank):
            is_same.value &= route.shape[axis] == x.shape[axis]
            is_same.value &= route.strides[axis] == x.strides[axis]
    matches: Vector = is_same.value
    return matches


def _run(context: _Context, route: _Route, x: _ArrayFields) -> Vector:
    """The new array, None if the job reports anything, or a null pointer to raise MemoryError."""
    pool, job, made = context.pool.view(I64), route.job.view(I64), stack(I64, 1)
    call_python(pool, "Py_IncRef", route.result_dtype)  # The new array takes this reference.
    tables: Any = route.shape, route.result_strides
    layout = route.rank, *(table.memory for table in tables)
    made[0] = context.new_array.call(context.array_type, route.result_dtype, *layout, 0, 0, 0)
    with when(made[0] != 0):
        buffers = stack(I64, 2)
        buffers[0], buffers[1] = x.data, _fields(made.pointer(0)).data
        with when(run_turn(pool, job, buffers, constant(0, I64), job[JobWord.TASKS]) != 0):
            call_python(pool, "Py_DecRef", made[0])
            made[0] = context.none.address()
    return made[0]
