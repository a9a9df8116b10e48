"""Memory that starts on a cache line, and each calling thread's reusable scratch."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import CACHE_LINE

Bytes = NDArray[np.uint8]

_WIDEST_GAP = 1 << 20


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int) -> Bytes:
    """Uninitialised bytes. NumPy's own start part way into a line, so vectors would span two."""
    room = np.empty(size + CACHE_LINE, np.uint8)
    start = -address_of(room) % CACHE_LINE
    return room[start : start + size]


class Areas:
    """Lays areas out one after another, each on a cache line."""

    def __init__(self) -> None:
        self.size = 0

    def add(self, size: int) -> int:
        """Make room for `size` bytes, and return their offset."""
        offset = self.size
        self.size += round_up(size, CACHE_LINE)
        return offset

    @property
    def thread_step(self) -> int:
        """From one thread's copy of the areas to the next one's, with a gap between them.

        A processor that sees strided accesses fetches several strides past their end. Without the
        gap it takes lines that another core is writing, which slows Winograd by up to 40%.
        """
        return self.size + min(self.size, _WIDEST_GAP)

    def size_for(self, threads: int) -> int:
        return (threads - 1) * self.thread_step + self.size


class _ThreadScratch(threading.local):
    memory: NDArray[Any] = np.empty(0, np.uint8)


_scratch = _ThreadScratch()


def scratch(size: int) -> Bytes:
    """At least `size` bytes, until this thread's next call. Fresh pages would cost more to touch
    than a small layer does to run."""
    if (memory := _scratch.memory).size < size:
        memory = _scratch.memory = aligned(size)
        memory.fill(0)
    return memory
