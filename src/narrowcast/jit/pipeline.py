"""Several jobs fused into one, so that what the first reads is still in cache for the last."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.jit.control import Variable, loop
from narrowcast.jit.job import Job, task_kernel
from narrowcast.jit.launcher import MAX_BUFFERS
from narrowcast.jit.memory import Pointer, stack
from narrowcast.jit.pool import JobWord, run_task
from narrowcast.jit.records import Address, Table, Word, read
from narrowcast.jit.vector import I64, Vector


class BufferView(NamedTuple):
    """A stage's view of one of the pipeline's buffers. Distances are in bytes."""

    buffer: Word
    offset: Word
    each_thread: Word
    strides: Table[Word]
    """How far it moves along each axis of the rounds."""


class _Stage(NamedTuple):
    job: Address
    view_count: Word
    views: Table[BufferView]


class _Rounds(NamedTuple):
    rank: Word
    sizes: Table[Word]
    stage_count: Word
    stages: Table[_Stage]


class Pipeline(Job):
    """In each round one thread runs every stage whole. Rounds form a grid, innermost axis first."""

    def __init__(
        self, stages: Sequence[tuple[Job, Sequence[BufferView]]], rounds: Sequence[int]
    ) -> None:
        self._jobs = [job for job, _ in stages]  # Each keeps the arrays of its own record alive.
        packed = [_Stage(job.words, len(views), views) for job, views in stages]
        parameters = _Rounds(len(rounds), rounds, len(stages), packed)
        cost = math.prod(rounds) * sum(job.nanoseconds for job in self._jobs)
        super().__init__(_run_round.address(), parameters, math.prod(rounds), cost)


@task_kernel
def _run_round(parameters: Pointer, buffers: Pointer, round: Vector, thread: Vector) -> Vector:
    rounds, addresses, status = read(_Rounds, parameters), stack(I64, MAX_BUFFERS), Variable(0)
    for number in loop(rounds.stage_count):
        stage = rounds.stages[number]
        for position in loop(stage.view_count):
            view = stage.views[position]
            offset, rest = Variable(view.offset + thread * view.each_thread), Variable(round)
            for axis in loop(rounds.rank):
                offset.value += rest.value % rounds.sizes[axis] * view.strides[axis]
                rest.value //= rounds.sizes[axis]
            addresses.set_pointer(position, buffers.pointer(view.buffer) + offset.value)
        job = stage.job.view(I64)
        for task in loop(job[JobWord.TASKS]):
            status.value |= run_task(job, addresses, task, 0)
    return status.value
