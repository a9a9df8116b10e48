"""The thread pool, in native code: a hand-off costs under 1 µs, where Python's own take 50.

Every thread has a slot that holds a range of the job's tasks. It works through its own range,
which keeps the same data in the same core's cache from call to call, and then takes from the
others. The caller is thread 0 and waits only for tasks already taken, so a worker that is slow
to wake delays nothing. Workers start on demand, spin for a while after a job, and then sleep.
They never touch the interpreter.

Between another library's parallel calls, its OpenMP threads spin on the cores that our workers
need. So a caller may borrow that team (openmp.py), which then works from a second set of slots.
"""

import enum
from collections.abc import Callable

from narrowcast.jit.compiler import kernel
from narrowcast.jit.control import Variable, loop, loop_while, when
from narrowcast.jit.memory import POINTER, Pointer
from narrowcast.jit.placement import current_cpu, leave_cpu
from narrowcast.jit.processor import default_float_mode, pause
from narrowcast.jit.settings import MAX_THREADS
from narrowcast.jit.vector import I32, I64, Value, Vector, constant

# Pauses of some 20 ns before a thread sleeps. More would catch a later call without the 50 µs of
# waking, and hold the core longer against the caller's other threads.
WORKER_SPINS = 6_000
CALLER_SPINS = 60_000

# Two cache lines, which some CPUs fetch as a pair.
_SLOT_WORDS = 16
# A slot's claim word is the job's thread count above this bit, and the tasks left below it.
# One atomic step then checks that the thread may help and takes a task.
_THREADS_SHIFT = 48
_TASKS_LEFT = (1 << _THREADS_SHIFT) - 1


class Shared(enum.IntEnum):
    """Word offsets of the pool's state."""

    BUSY = 0
    SLOTS_READY = 1
    WORKER = 2
    BORROWERS = 3
    TEAM_MEMBER = 4
    START_TEAM = 5
    MEMBER_NUMBER = 6
    WITHHOLDERS = 7
    UNFINISHED = _SLOT_WORDS
    STATUS = _SLOT_WORDS + 1
    FUNCTIONS = 2 * _SLOT_WORDS
    PLACEMENT = 3 * _SLOT_WORDS
    SLOTS = 4 * _SLOT_WORDS


class _SlotWord(enum.IntEnum):
    CLAIM = 0
    END = 1
    JOB = 2
    BUFFERS = 3
    ASLEEP = 4
    LOCK = 5
    THREAD = 6
    CALLERS_CPU = 7


class JobWord(enum.IntEnum):
    """Word offsets in a job. The kernel's own parameters come last."""

    KERNEL = 0
    TASKS = 1
    THREADS = 2
    TASKS_A_TURN = 3
    PARAMETERS = 4


_POOL_WORDS = Shared.SLOTS + MAX_THREADS * _SLOT_WORDS
STATE_WORDS = 2 * _POOL_WORDS

# What native code calls of Python's stable ABI. The addresses lie at `Shared.FUNCTIONS`.
PYTHON_FUNCTIONS = (
    "PyErr_CheckSignals",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
    "Py_DecRef",
    "Py_IncRef",
)


def call_python(pool: Pointer, name: str, *arguments: Pointer | Value) -> Vector:
    return pool.pointer(Shared.FUNCTIONS + PYTHON_FUNCTIONS.index(name)).call(*arguments)


def run_task(job: Pointer, buffers: Pointer, task: Value, thread: Value) -> Vector:
    return job.pointer(JobWord.KERNEL).call(job + JobWord.PARAMETERS, buffers, task, thread)


def reserve(pool: Pointer, threads: Vector) -> Vector:
    """Take the pool if it is wanted and free, and say whether it was. Needs the GIL."""
    is_reserved = Variable((threads > 1) & (pool[Shared.WITHHOLDERS] == 0))
    with when(is_reserved.value):
        is_reserved.value = (pool + Shared.BUSY).compare_and_swap(0, 1)
    with when(is_reserved.value):
        _start_workers(pool, threads)
    return is_reserved.value


def share(state: Pointer, job: Pointer, buffers: Pointer, start: Vector, stop: Vector) -> Vector:
    """Run tasks `start` to `stop` on the reserved pool, free it, and return their status."""
    threads, count = job[JobWord.THREADS], stop - start
    is_borrowed = state[Shared.BORROWERS] != 0
    pool = (state + _POOL_WORDS).where(is_borrowed, state)
    pool[Shared.UNFINISHED], pool[Shared.STATUS] = count, 0
    cpu = current_cpu(state + Shared.PLACEMENT)
    for thread in loop(threads):
        slot = _slot(pool, thread)
        begin, end = (start + count * each // threads for each in (thread, thread + 1))
        slot[_SlotWord.END], slot[_SlotWord.CALLERS_CPU] = end, cpu
        slot.set_pointer(_SlotWord.JOB, job)
        slot.set_pointer(_SlotWord.BUFFERS, buffers)
        (slot + _SlotWord.CLAIM).atomic("xchg", threads << _THREADS_SHIFT | (end - begin))
        _wake(pool, slot)
    with when(is_borrowed):
        # 0 asks for the team's usual size. With a smaller one, OpenMP would end the other threads.
        usual = constant(0, I32)
        state.pointer(Shared.START_TEAM).call(
            state.pointer(Shared.TEAM_MEMBER), state, usual, usual
        )
    _work(pool, constant(0, I64), threads)
    unfinished = pool + Shared.UNFINISHED
    _wait_while(pool, _slot(pool, 0), CALLER_SPINS, lambda: unfinished.atomic_load() != 0)
    status = pool[Shared.STATUS]
    (state + Shared.BUSY).atomic("xchg", 0)
    return status


@kernel(POINTER)
def worker(own_slot: Pointer) -> None:
    slot = own_slot.view(I64)
    thread = slot[_SlotWord.THREAD]
    pool = slot + -(Shared.SLOTS + thread * _SLOT_WORDS)
    claim = slot + _SlotWord.CLAIM
    with default_float_mode(), loop_while(lambda: thread > 0):
        _wait_while(pool, slot, WORKER_SPINS, lambda: (claim.atomic_load() & _TASKS_LEFT) == 0)
        leave_cpu(pool + Shared.PLACEMENT, slot[_SlotWord.CALLERS_CPU])
        _work(pool, thread, claim.atomic_load() >> _THREADS_SHIFT)


@kernel(POINTER)
def team_member(given: Pointer) -> None:
    state = given.view(I64)
    pool, thread = state + _POOL_WORDS, state.pointer(Shared.MEMBER_NUMBER).call().to(I32).to(I64)
    threads = (_slot(pool, 0) + _SlotWord.CLAIM).atomic_load() >> _THREADS_SHIFT
    with default_float_mode():
        _work(pool, thread, threads)


def _slot(pool: Pointer, thread: Value) -> Pointer:
    return pool + (Shared.SLOTS + thread * _SLOT_WORDS)


def _start_workers(pool: Pointer, threads: Vector) -> None:
    """Ready a slot for each thread. If a worker cannot start, the others take its tasks."""
    for thread in loop(pool[Shared.SLOTS_READY], threads):
        slot = _slot(pool, thread)
        slot[_SlotWord.THREAD] = thread
        slot[_SlotWord.LOCK] = call_python(pool, "PyThread_allocate_lock")
        _acquire_lock(pool, slot)
        with when(thread > 0):
            call_python(pool, "PyThread_start_new_thread", pool.pointer(Shared.WORKER), slot)
        pool[Shared.SLOTS_READY] = thread + 1


def _work(pool: Pointer, thread: Vector, threads: Vector) -> None:
    """Run the tasks of this thread's slot, and then any left in the others."""
    finished, status = Variable(0), Variable(0)
    for distance in loop(threads):
        slot = _slot(pool, (thread + distance) % threads)
        claim = slot + _SlotWord.CLAIM
        seen = Variable(claim.atomic_load())
        with loop_while(lambda: _offers_task(seen.value, thread)):  # noqa: B023
            with when(claim.compare_and_swap(seen.value, seen.value - 1)):
                # The job cannot end before this task does, so the slot holds still.
                task = slot[_SlotWord.END] - (seen.value & _TASKS_LEFT)
                job, buffers = slot.pointer(_SlotWord.JOB, I64), slot.pointer(_SlotWord.BUFFERS)
                status.value |= run_task(job, buffers, task, thread)
                finished.value += 1
            seen.value = claim.atomic_load()
    with when(status.value != 0):
        (pool + Shared.STATUS).atomic("or", status.value)
    with when(finished.value != 0):
        unfinished = (pool + Shared.UNFINISHED).atomic("add", -finished.value)
        with when(unfinished == finished.value):
            _wake(pool, _slot(pool, 0))


def _offers_task(claim: Vector, thread: Vector) -> Vector:
    return ((claim & _TASKS_LEFT) != 0) & (thread < claim >> _THREADS_SHIFT)


def _wait_while(pool: Pointer, slot: Pointer, spins: int, is_idle: Callable[[], Vector]) -> None:
    asleep, spun = slot + _SlotWord.ASLEEP, Variable(0)
    with loop_while(is_idle):
        pause()
        spun.value += 1
        with when(spun.value == spins):
            spun.value = 0
            asleep.atomic("xchg", 1)
            # Work may have come just before the flag rose. Then either this thread lowers the
            # flag again, or a waker has, and the lock that it releases must be taken back.
            must_block = Variable(is_idle())
            with when(~must_block.value):
                must_block.value = asleep.atomic("xchg", 0) == 0
            with when(must_block.value):
                _acquire_lock(pool, slot)


def _wake(pool: Pointer, slot: Pointer) -> None:
    asleep = slot + _SlotWord.ASLEEP
    with when(asleep.atomic_load() != 0), when(asleep.atomic("xchg", 0) != 0):
        call_python(pool, "PyThread_release_lock", slot.pointer(_SlotWord.LOCK))


def _acquire_lock(pool: Pointer, slot: Pointer) -> None:
    wait = constant(1, I32)
    call_python(pool, "PyThread_acquire_lock", slot.pointer(_SlotWord.LOCK), wait)
