"""Runs work on every chunk of some tensors, and merges what it returns.

The work knows nothing of where it runs. This driver uses threads, so that reading, computing and
writing overlap; `cluster` overrides one method to use other machines.
"""

import contextlib
import heapq
import itertools
import operator
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from narrowcast.files.arrays import EVERYWHERE
from narrowcast.files.io.parallel import MAX_THREADS, ordered_map
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.io.scratch import Scratch
from narrowcast.jit import get_num_threads
from narrowcast.jit.launcher import pool_withheld
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks

Result = TypeVar("Result")

# A task that starts between two seek points decodes some values twice. This many chunks hide that.
_CHUNKS_BETWEEN_SEEK_POINTS = 4
# While one thread waits for the disk, another can use its core.
_THREADS_A_CORE = 2
# With this many tasks for each core, little is lost to those that idle during the last.
_TASKS_TO_FILL_A_CORE = 16
# Passes this small are mostly Python, in which threads only fight for the GIL.
_FEW_VALUES = 1 << 14


@dataclass(frozen=True)
class Pass(Generic[Result]):
    """`work` for each of a tensor's chunks. On a cluster it is pickled, and may run twice."""

    work: Callable[[Chunk, Scratch], Result]
    chunks: Chunks
    seek_points: Sequence[int] = EVERYWHERE
    """The positions in the input at which it is cheap to start reading, and so a task."""
    writes: Sequence[Path] = ()
    is_copy: bool = False
    """Whether it mostly waits for the disk."""


class Task(NamedTuple):
    """Chunks that one thread works through in order."""

    pass_number: int
    chunk_numbers: range


class Driver:
    chunks_a_task = 1

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress

    def run(
        self,
        label: str,
        passes: Sequence[Pass[Result]],
        merge: Callable[[Result, Result], Result] = operator.add,
    ) -> list[Result | None]:
        """Each pass's results, merged in the order of its chunks. None if it has no chunks."""
        tasks = _tasks(passes, self.chunks_a_task)
        meter = Meter(self.progress, label, sum(each.chunks.size for each in passes))
        merged: dict[int, Result] = {}
        with contextlib.closing(self._results(passes, tasks, merge, meter.advance)) as results:
            for number, result in results:
                merged[number] = merge(merged[number], result) if number in merged else result
        return [merged.get(number) for number in range(len(passes))]

    def _results(
        self,
        passes: Sequence[Pass[Result]],
        tasks: Iterable[Task],
        merge: Callable[[Result, Result], Result],
        advance: Callable[[int], None],
    ) -> Generator[tuple[int, Result], None, None]:
        """Each task's pass and result, in order. Closing it ends all work."""
        own, stopping = threading.local(), threading.Event()

        def on_chunk(count: int) -> None:
            if stopping.is_set():
                raise InterruptedError
            advance(count)

        def perform(task: Task) -> tuple[int, Result]:
            scratch = vars(own).setdefault("scratch", Scratch())
            each = passes[task.pass_number]
            return task.pass_number, work_through(
                each, task.chunk_numbers, merge, scratch, on_chunk
            )

        if sum(each.chunks.size for each in passes) < _FEW_VALUES * len(passes):
            yield from map(perform, tasks)
            return
        with pool_withheld() if _fills_every_core(passes) else contextlib.nullcontext():
            yield from ordered_map(perform, tasks, _THREADS_A_CORE, on_stop=stopping.set)


def _fills_every_core(passes: Sequence[Pass[Result]]) -> bool:
    """Whether there are tasks for all cores throughout. The kernels' own threads then only spin."""
    cores, computing = get_num_threads(), (each for each in passes if not each.is_copy)
    tasks = itertools.chain.from_iterable(_divide(each, 1) for each in computing)
    enough = _TASKS_TO_FILL_A_CORE * cores
    return cores <= MAX_THREADS and len(list(itertools.islice(tasks, enough))) == enough


def work_through(
    each: Pass[Result],
    chunk_numbers: range,
    merge: Callable[[Result, Result], Result],
    scratch: Scratch,
    on_chunk: Callable[[int], None] = lambda count: None,
) -> Result:
    """One task. `on_chunk` is told the size of each chunk that is done."""
    merged: Any = None
    for number in chunk_numbers:
        chunk = each.chunks[number]
        scratch.recycle()
        result = each.work(chunk, scratch)
        merged = result if number == chunk_numbers.start else merge(merged, result)
        on_chunk(chunk.size)
    return merged  # type: ignore[no-any-return]


def _tasks(passes: Sequence[Pass[Result]], least: int) -> Iterator[Task]:
    """Copies are spread evenly among the other work, to keep both the disk and the cores busy."""

    def with_progress(is_copy: bool) -> Iterator[tuple[float, Task]]:
        own = {number: each for number, each in enumerate(passes) if each.is_copy == is_copy}
        done, total = 0, sum(len(each.chunks) for each in own.values())
        for number, each in own.items():
            for numbers in _divide(each, least):
                yield done / total, Task(number, numbers)
                done += len(numbers)

    merged = heapq.merge(with_progress(False), with_progress(True), key=operator.itemgetter(0))
    return (task for _, task in merged)


def _divide(each: Pass[Result], least: int) -> Iterator[range]:
    """Runs of at least `least` chunks, which start at seek points."""
    count, first = len(each.chunks), 0
    starts: Iterable[int] = range(count)
    if each.seek_points != EVERYWHERE and count > 1:
        starts, least = (
            map(each.chunks.first_from, each.seek_points),
            max(least, _CHUNKS_BETWEEN_SEEK_POINTS),
        )
    for start in starts:
        if first + least <= start < count:
            yield range(first, start)
            first = start
    if count:
        yield range(first, count)
