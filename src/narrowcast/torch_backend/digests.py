"""A checksum at the speed of memory. It guards against chance, and not against an adversary."""

from typing import NamedTuple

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
    plan_cache,
    target,
    task_kernel,
)
from narrowcast.jit.records import Word, read

_TASK_WORDS = 1 << 16
# Independent states, which hide the latency of the multiplication.
_VECTORS = 4
_ODD_MULTIPLIER = 0x9E3779B1
_WORDS_A_NANOSECOND = 8


class _DigestPlan(NamedTuple):
    words: Word


def digest(address: int, words: int) -> bytes:
    """Of that many 32-bit words. A change to any one of them is sure to change it."""
    job = _digest_job(words)
    states = np.empty(job.tasks * _VECTORS * current_target().vector_bytes, np.uint8)
    job.run(address, states)
    return states.tobytes()


@plan_cache
def _digest_job(words: int) -> Job:
    tasks = -(-words // _TASK_WORDS)
    return Job(_digest.address(), _DigestPlan(words), tasks, words / _WORDS_A_NANOSECOND)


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
