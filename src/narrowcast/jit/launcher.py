"""The way from Python into native code: a generated built-in function.

It takes arrays as they are and reads their data pointers itself. That costs 0.1 µs a call, where
ctypes and `array.ctypes.data` would cost more than the whole of a small cast.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from narrowcast.jit import placement, pool
from narrowcast.jit.compiler import Kernel, kernel
from narrowcast.jit.control import Variable, loop, loop_while, when
from narrowcast.jit.memory import CACHE_LINE, POINTER, Pointer, stack
from narrowcast.jit.pool import JobWord, Shared, call_python
from narrowcast.jit.processor import default_float_mode
from narrowcast.jit.vector import I32, I64, Vector, minimum

MAX_BUFFERS = 32

# In words from an object's start: its type ends the header, and an array's data pointer follows.
DATA_WORD = object.__basicsize__ // 8
_TYPE_WORD = DATA_WORD - 1
_METH_FASTCALL = 0x80

# Indexed by an array's own address, in words, this gives its data pointer.
_DATA_POINTERS = ctypes.cast(8 * DATA_WORD, ctypes.POINTER(ctypes.c_int64))
_WITHHOLDING = threading.Lock()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@kernel(POINTER, POINTER, I64)
def _launch(state_array: Pointer, objects: Pointer, count: Vector) -> Vector:
    """`launch(job, *buffers)`, where a buffer is a NumPy array or an `int`."""
    state, job = state_array.pointer(DATA_WORD, I64), objects.pointer(0).pointer(DATA_WORD, I64)
    array_type = state_array.view(I64)[_TYPE_WORD]
    buffers = stack(I64, MAX_BUFFERS)
    for position in loop(1, count):
        argument = objects.pointer(position, I64)
        is_array = argument[_TYPE_WORD] == array_type
        with when(is_array):
            buffers[position - 1] = argument[DATA_WORD]
        with when(~is_array):
            buffers[position - 1] = call_python(state, "PyLong_AsLongLong", argument)

    tasks, start, status = job[JobWord.TASKS], Variable(0), Variable(0)
    is_interrupted = Variable(tasks < 0)
    with loop_while(lambda: (start.value < tasks) & ~is_interrupted.value):
        stop = minimum(start.value + job[JobWord.TASKS_A_TURN], tasks)
        status.value |= run_turn(state, job, buffers, start.value, stop)
        start.value = stop
        with when(stop < tasks):
            is_interrupted.value = call_python(state, "PyErr_CheckSignals").to(I32) != 0
    result = Variable(0)  # A null pointer raises the signal handler's exception.
    with when(~is_interrupted.value):
        result.value = call_python(state, "PyLong_FromLongLong", status.value)
    return result.value


def run_turn(state: Pointer, job: Pointer, buffers: Pointer, start: Vector, stop: Vector) -> Vector:
    """Run some tasks: on the pool, or alone if they are few or it is busy.

    Only a job that asks for no thread at all keeps the GIL.
    """
    is_shared = pool.reserve(state, job[JobWord.THREADS])
    status, interpreter, frees_gil = Variable(0), Variable(0), job[JobWord.THREADS] != 0
    with when(frees_gil):
        interpreter.value = call_python(state, "PyEval_SaveThread")
    with default_float_mode():
        with when(is_shared):
            status.value = pool.share(state, job, buffers, start, stop)
        with when(~is_shared):
            for task in loop(start, stop):
                status.value |= pool.run_task(job, buffers, task, 0)
    with when(frees_gil):
        call_python(state, "PyEval_RestoreThread", interpreter.value)
    return status.value


def address_of(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data`, several times faster."""
    return _DATA_POINTERS[id(array) >> 3]  # type: ignore[no-any-return]


@functools.cache
def launcher() -> Callable[..., int]:
    return as_builtin(_launch, pool_state())


@functools.cache
def pool_state() -> np.ndarray[Any, Any]:
    """The words of the process's thread pool."""
    room = np.zeros(pool.STATE_WORDS + CACHE_LINE, np.int64)
    state = room[-room.ctypes.data % (2 * CACHE_LINE) // room.itemsize :]
    if address_of(state) != state.ctypes.data:
        raise RuntimeError("This NumPy lays out its array objects in a way that is not supported.")
    state[Shared.WORKER] = pool.worker.address()
    for position, name in enumerate(pool.PYTHON_FUNCTIONS, Shared.FUNCTIONS):
        state[position] = ctypes.c_int64.from_buffer(ctypes.pythonapi[name]).value
    for position, address in enumerate(placement.function_addresses(), Shared.PLACEMENT):
        state[position] = address
    if hasattr(os, "register_at_fork"):
        # A child has the state but not the workers, so it starts again from an idle pool.
        os.register_at_fork(after_in_child=functools.partial(np.copyto, state, state.copy()))
    _keep_for_good(state)
    return state


@contextlib.contextmanager
def pool_withheld() -> Iterator[None]:
    """Meanwhile every job runs on its caller's thread. For those who have a thread on each core."""
    state = pool_state()
    with _WITHHOLDING:
        state[Shared.WITHHOLDERS] += 1
    try:
        yield
    finally:
        with _WITHHOLDING:
            state[Shared.WITHHOLDERS] -= 1


def as_builtin(function: Kernel, first: object, *owners: object) -> Callable[..., Any]:
    """A Python function that calls `function(first, arguments, count)` with the GIL held."""
    method = _MethodDef(b"launch", function.address(), _METH_FASTCALL)
    _keep_for_good(method, *owners)
    new_function = ctypes.pythonapi["PyCFunction_NewEx"]
    new_function.restype = ctypes.py_object
    builtin = new_function(ctypes.byref(method), ctypes.py_object(first), None)
    return cast(Callable[..., Any], builtin)


def _keep_for_good(*objects: object) -> None:
    """Native code points into these, and the workers outlive the modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
