"""Several jobs fused into one, so that what the first reads is still in cache for the last."""

from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.jit.control import Variable, loop
from narrowcast.jit.job import Job, task_kernel
from narrowcast.jit.launcher import MAX_BUFFERS, address_of
from narrowcast.jit.memory import Pointer, stack
from narrowcast.jit.pool import JobWord, run_task
from narrowcast.jit.vector import I64, Vector


class Window(NamedTuple):
    """A stage's view of one of the pipeline's buffers, and how many bytes it moves on by."""

    buffer: int
    each_round: int = 0
    each_thread: int = 0


class Pipeline(Job):
    """In each round one thread runs every stage whole, on that round's windows."""

    def __init__(self, stages: Sequence[tuple[Job, Sequence[Window]]], rounds: int) -> None:
        self._stages = stages  # Their words must live as long as this job.
        parameters = [len(stages)]
        for job, windows in stages:
            parameters += [address_of(job.words), len(windows)]
            parameters += [word for window in windows for word in window]
        cost = rounds * sum(job.nanoseconds for job, _ in stages)
        super().__init__(_run_round.address(), parameters, rounds, cost)


@task_kernel
def _run_round(parameters: Pointer, buffers: Pointer, round: Vector, thread: Vector) -> Vector:
    words, windows = parameters.view(I64), stack(I64, MAX_BUFFERS)
    cursor, status = Variable(1), Variable(0)
    for _ in loop(words[0]):
        job, window_count = words.pointer(cursor.value, I64), words[cursor.value + 1]
        cursor.value += 2
        for position in loop(window_count):
            buffer, each_round, each_thread = (words[cursor.value + field] for field in range(3))
            moved = buffers.pointer(buffer) + (round * each_round + thread * each_thread)
            windows.set_pointer(position, moved)
            cursor.value += len(Window._fields)
        for task in loop(job[JobWord.TASKS]):
            status.value |= run_task(job, windows, task, 0)
    return status.value
