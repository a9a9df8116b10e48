"""A checksum at the speed of memory. It guards against chance, and not against an adversary."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from narrowcast.jit import (
    U32,
    Job,
    Pointer,
    Variable,
    Vector,
    constant,
    current_target,
    loop,
    minimum,
    target,
    task_kernel,
)
from narrowcast.jit.records import Word, read
from narrowcast.tensor.calls import Argument, admit, prepared

_TASK_WORDS = 1 << 16
# Independent states, which hide the latency of the multiplication.
_VECTORS = 4
_ODD_MULTIPLIER = 0x9E3779B1
_WORDS_A_NANOSECOND = 8


class _DigestPlan(NamedTuple):
    words: Word


def digest(array: Any) -> bytes:
    """Of the memory that a float32 array spans. A change to any one value is sure to change it."""
    signature, array = admit(array, "A weight", allows_grad=True)
    return _prepare_digest(signature)(array)


@prepared("A weight")
def _prepare_digest(argument: Argument) -> Callable[[Any], bytes]:
    words, buffers = argument.form.extent()[1] // U32.bytes, argument.buffers
    tasks = -(-words // _TASK_WORDS)
    job = Job(_digest.address(), _DigestPlan(words), tasks, words / _WORDS_A_NANOSECOND)
    size = tasks * _VECTORS * current_target().vector_bytes

    def run(array: Any) -> bytes:
        job.run(*buffers(array), states := np.empty(size, np.uint8))
        return states.tobytes()

    return run


@task_kernel
def _digest(parameters: Pointer, buffers: Pointer, task: Vector, _: Vector) -> None:
    lanes, first = target().vector_bytes // U32.bytes, task * _TASK_WORDS
    words = buffers.pointer(0, U32) + first
    count = minimum(read(_DigestPlan, parameters).words - first, _TASK_WORDS)
    states = [Variable(constant(1, U32, lanes)) for _ in range(_VECTORS)]
    whole = count & -(_VECTORS * lanes)
    for at in loop(0, whole, _VECTORS * lanes):
        for each, state in enumerate(states):
            state.value = _mix(state.value, (words + at + each * lanes).load(lanes))
    for at in loop(whole, count, lanes):
        last = (words + at).load(lanes, minimum(count - at, lanes))
        states[0].value = _mix(states[0].value, last)
    for each, state in enumerate(states):
        (buffers.pointer(1, U32) + (task * _VECTORS + each) * lanes).store(state.value)


def _mix(state: Vector, word: Vector) -> Vector:
    """One to one in each argument. The shift carries a changed sign down into the low bits."""
    product = (state ^ word) * _ODD_MULTIPLIER
    return product ^ (product >> 15)
