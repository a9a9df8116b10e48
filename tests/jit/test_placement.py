import os
import sys

import numpy as np

from narrowcast.jit import I64, Job, task_kernel
from narrowcast.jit.placement import current_cpu, function_addresses, leave_cpu


@task_kernel
def leave(parameters, buffers, task, thread):
    functions, cpus = buffers.pointer(0, I64), buffers.pointer(1, I64)
    cpus[0] = current_cpu(functions)
    leave_cpu(functions, cpus[0])
    cpus[1] = current_cpu(functions)


def before_and_after(functions):
    cpus = np.zeros(2, np.int64)
    Job(leave.address(), (), 1, 0).run(np.array(functions, np.int64), cpus)
    return cpus.tolist()


def test_a_thread_moves_and_keeps_the_cpus_that_it_may_use():
    allowed = os.sched_getaffinity(0) if sys.platform == "linux" else {-1}
    # The system is free to move it back at once, so it has several tries.
    moves = [before_and_after(function_addresses()) for _ in range(10)]
    assert {cpu for move in moves for cpu in move} <= allowed
    assert any(before != after for before, after in moves) == (len(allowed) > 1)
    assert sys.platform != "linux" or os.sched_getaffinity(0) == allowed


def test_without_the_functions_nothing_is_called():
    assert before_and_after([0, 0, 0]) == [-1, -1]
