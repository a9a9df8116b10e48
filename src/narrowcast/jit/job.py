"""A job: a kernel, its parameters, and a number of independent tasks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from narrowcast.jit import host
from narrowcast.jit.compiler import kernel
from narrowcast.jit.launcher import launcher
from narrowcast.jit.memory import POINTER
from narrowcast.jit.pool import JobWord
from narrowcast.jit.records import pack
from narrowcast.jit.settings import get_num_threads
from narrowcast.jit.vector import I64

# The least work that pays for another thread, if that thread is still spinning.
NANOSECONDS_A_THREAD = 1_200
# Less work than this keeps the GIL, which a busy Python thread would give back only after 5 ms.
NANOSECONDS_WITH_GIL = 1_000
# How often a long job lets Python handle Ctrl-C.
NANOSECONDS_A_TURN = 50_000_000

task_kernel = kernel(POINTER, POINTER, I64, I64)
"""Declares `define(parameters, buffers, task, thread, **options)`, which runs one task.

`parameters` points to the job's record, and `buffers` to the addresses given to `run`.
`thread` is under `job.threads`, and no two running tasks share it, so it can index scratch.
"""


def threads_for(nanoseconds: float) -> int:
    """How many threads this much work pays for. More than there are CPUs would only spin."""
    affordable = int(nanoseconds // NANOSECONDS_A_THREAD)
    return max(1, min(get_num_threads(), host.usable_cpus(), affordable))


class Job:
    """Made once for a plan, and run any number of times, from any threads.

    `parameters` is a record, as `records` defines them, and `run` keeps its arrays alive.
    `run(*buffers)` takes up to 32 plain NumPy arrays (no subclasses) or integers, and returns
    the OR of the tasks' results. `nanoseconds` is a rough cost of all the tasks on one core,
    or 0 if that is unknown.
    """

    def __init__(
        self, address: int, parameters: Sequence[Any], tasks: int, nanoseconds: float
    ) -> None:
        self.tasks, self.nanoseconds = tasks, nanoseconds
        self.threads = max(1, min(threads_for(nanoseconds), tasks))
        turn = self.threads * max(1, int(tasks * NANOSECONDS_A_TURN / max(nanoseconds, 1)))
        header = {
            JobWord.KERNEL: address,
            JobWord.TASKS: tasks,
            JobWord.THREADS: 0 if 0 < nanoseconds < NANOSECONDS_WITH_GIL else self.threads,
            JobWord.TASKS_A_TURN: min(turn, tasks),
        }
        self.words = np.array([*header.values(), *pack(parameters)], np.int64)
        self.run: Callable[..., int] = functools.partial(launcher(), self.words)
        vars(self.run)["parameters"] = parameters  # Callers keep `run`, and drop the job.
