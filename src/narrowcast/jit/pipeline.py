"""Several jobs fused into one, so that what the first reads is still in cache for the last."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.jit.control import Variable, loop
from narrowcast.jit.job import Job, task_kernel
from narrowcast.jit.launcher import MAX_BUFFERS, address_of
from narrowcast.jit.memory import Pointer, stack
from narrowcast.jit.pool import JobWord, run_task
from narrowcast.jit.vector import I64, Vector


class Window(NamedTuple):
    """A stage's view of one of the pipeline's buffers. Distances are in bytes."""

    buffer: int
    offset: int
    each_thread: int
    strides: Sequence[int]
    """How far it moves along each axis of the rounds."""


class Pipeline(Job):
    """In each round one thread runs every stage whole. Rounds form a grid, innermost axis first."""

    def __init__(
        self, stages: Sequence[tuple[Job, Sequence[Window]]], rounds: Sequence[int]
    ) -> None:
        self._stages = stages  # Their words must live as long as this job.
        parameters = [len(stages), len(rounds), *rounds]
        for job, windows in stages:
            parameters += [address_of(job.words), len(windows)]
            parameters += [word for *fields, strides in windows for word in (*fields, *strides)]
        cost = math.prod(rounds) * sum(job.nanoseconds for job, _ in stages)
        super().__init__(_run_round.address(), parameters, math.prod(rounds), cost)


@task_kernel
def _run_round(parameters: Pointer, buffers: Pointer, round: Vector, thread: Vector) -> Vector:
    words, windows = parameters.view(I64), stack(I64, MAX_BUFFERS)
    stages, rank, sizes = words[0], words[1], words + 2
    cursor, status = Variable(2 + rank), Variable(0)

    def next_word() -> Vector:
        cursor.value += 1
        return words[cursor.value - 1]

    for _ in loop(stages):
        job = words.pointer(cursor.value, I64)
        cursor.value += 1
        for position in loop(next_word()):
            buffer = buffers.pointer(next_word())
            offset, rest = Variable(next_word() + thread * next_word()), Variable(round)
            for axis in loop(rank):
                offset.value += rest.value % sizes[axis] * next_word()
                rest.value //= sizes[axis]
            windows.set_pointer(position, buffer + offset.value)
        for task in loop(job[JobWord.TASKS]):
            status.value |= run_task(job, windows, task, 0)
    return status.value
