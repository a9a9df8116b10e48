"""Threads for work that waits on a disk or lets go of the GIL."""

import collections
import contextvars
import itertools
import os
from collections.abc import Callable, Generator, Iterable
from typing import Generic, TypeVar

from narrowcast.jit import get_num_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a few chunks, so this bounds memory. More would not make any disk faster.
MAX_THREADS = 8


class PerProcess(Generic[Item]):
    """Something that a forked process makes anew, such as a lock that another thread may hold."""

    def __init__(self, make: Callable[[], Item]) -> None:
        self._make, self._made = make, dict[int, Item]()

    def get(self) -> Item:
        return self._made.setdefault(os.getpid(), self._make())


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads_per_core: int = 1,
    on_stop: Callable[[], None] = lambda: None,
) -> Generator[Result, None, None]:
    """Like `map`, on threads that run only a little ahead.

    When it ends or is closed, it calls `on_stop` and waits for those that are still at work.
    """
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return

    from concurrent.futures import ThreadPoolExecutor

    threads = min(threads_per_core * get_num_threads(), MAX_THREADS)
    pool = ThreadPoolExecutor(threads, "narrowcast-files")
    try:
        # Each call gets a copy of the context, so that its errors spell options as the caller does.
        futures = (
            pool.submit(contextvars.copy_context().run, function, item)
            for item in itertools.chain(first, items)
        )
        running = collections.deque(itertools.islice(futures, 2 * threads))
        while running:
            yield running.popleft().result()
            running.extend(itertools.islice(futures, 1))
    finally:
        on_stop()
        pool.shutdown(cancel_futures=True)
