"""Keeping a worker off its caller's CPU, on Linux.

While another library's threads spin, as OpenBLAS's do for 0.1 s after each call, no CPU looks idle.
Linux may then run a worker on its caller's CPU, where the two only take turns and a job takes three
times as long. Beside the spinning thread, which yields, the worker has nearly a whole core.
"""

import ctypes
import sys

from narrowcast.jit.control import Variable, when
from narrowcast.jit.memory import Pointer, stack
from narrowcast.jit.vector import I32, I64, Vector, constant

_FUNCTIONS = "sched_getcpu", "sched_getaffinity", "sched_setaffinity"
# The size of the C library's `cpu_set_t`. With more CPUs than that, a thread stays where it is.
_MASK_WORDS = 16


def function_addresses() -> list[int]:
    """The table that the functions below take. Elsewhere than on Linux it holds zeros."""
    if sys.platform != "linux":
        return [0] * len(_FUNCTIONS)
    library = ctypes.CDLL(None)
    return [ctypes.c_int64.from_buffer(library[name]).value for name in _FUNCTIONS]


def current_cpu(functions: Pointer) -> Vector:
    """Or -1, if that is unknown."""
    cpu = Variable(-1)
    with when(functions[0] != 0):
        cpu.value = functions.pointer(0).call().to(I32).to(I64)
    return cpu.value


def leave_cpu(functions: Pointer, cpu: Vector) -> None:
    """If this thread is on `cpu`, move it to another that it may use. It is not pinned there."""
    get_affinity, set_affinity = functions.pointer(1), functions.pointer(2)
    this_thread, size = constant(0, I32), _MASK_WORDS * I64.bytes
    allowed, others = stack(I64, _MASK_WORDS), stack(I64, _MASK_WORDS)
    with (
        when((cpu >= 0) & (cpu < 8 * size) & (current_cpu(functions) == cpu), likely=False),
        when(get_affinity.call(this_thread, size, allowed).to(I32) == 0),
    ):
        others.store(allowed.load(_MASK_WORDS))
        others[cpu >> 6] &= ~(1 << (cpu & 63))
        with when(set_affinity.call(this_thread, size, others).to(I32) == 0):
            set_affinity.call(this_thread, size, allowed)
