"""Each query's k nearest so far, in a binary heap with the farthest on top.

Entries are ordered by distance and then by id, so the order of arrival does not matter. Where there
are too few queries to share out, threads take a stripe of the base each, with heaps of their own.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import (
    I64,
    Job,
    Pointer,
    Variable,
    Vector,
    loop,
    loop_while,
    minimum,
    select,
    task_kernel,
    when,
)
from narrowcast.jit.records import Address, Float, NativeTable, Word, read


class Entry(NamedTuple):
    distance: Float
    id: Word

    def is_beyond(self, other: "Entry") -> Vector:
        is_later = (self.distance == other.distance) & (self.id > other.id)
        is_beyond: Vector = (self.distance > other.distance) | is_later
        return is_beyond


class Heap:
    """In a kernel. It is always full, at first of entries that are infinitely far."""

    def __init__(self, memory: Pointer, size: Vector) -> None:
        self.entries, self._size = NativeTable(Entry, memory), size

    @property
    def farthest(self) -> Entry:
        return self.entries[0]

    def offer(self, entry: Entry) -> Vector:
        """Returns whether it was taken."""
        with when(is_nearer := self.farthest.is_beyond(entry)):
            self.replace_farthest(entry, self._size)
        return is_nearer

    def replace_farthest(self, entry: Entry, size: Vector) -> None:
        """Sift `entry` down from the top of the first `size` entries."""
        entries, hole, left = self.entries, Variable(0), Variable(1)
        with loop_while(lambda: left.value < size):
            right = minimum(left.value + 1, size - 1)
            child = left.value + entries[right].is_beyond(entries[left.value]).to(I64)
            sinks = entries[child].is_beyond(entry)
            with when(sinks, likely=True):
                entries[hole.value] = entries[child]
                hole.value = child
            left.value = select(sinks, 2 * child + 1, size)
        entries[hole.value] = entry


class Heaps(NamedTuple):
    memory: Address
    stripes: Word
    queries: Word
    k: Word

    @classmethod
    def empty(cls, stripes: int, queries: int, k: int) -> "Heaps":
        return cls(np.full((stripes, queries, k, len(Entry._fields)), np.inf), stripes, queries, k)

    def of(self, stripe: Vector | int, query: Vector) -> Heap:
        """In a kernel."""
        first = (stripe * self.queries + query) * self.k
        return Heap(self.memory.view(I64) + first * len(Entry._fields), self.k)

    def drained(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Each query's ids and distances, nearest first. The heaps are used up."""
        shape = self.queries, self.k
        ids, distances = np.empty(shape, np.int64), np.empty(shape)
        Job(_drain.address(), self, self.queries, 30 * self.stripes * ids.size).run(ids, distances)
        return ids, distances


@task_kernel
def _drain(parameters: Pointer, buffers: Pointer, query: Vector, _: Vector) -> None:
    heaps = read(Heaps, parameters)
    heap = heaps.of(0, query)
    for stripe in loop(1, heaps.stripes):
        for place in loop(heaps.k):
            heap.offer(heaps.of(stripe, query).entries[place])
    ids, distances = (buffers.pointer(at, I64) + query * heaps.k for at in range(2))
    for taken in loop(heaps.k):
        last, farthest = heaps.k - 1 - taken, heap.farthest
        ids[last], distances[last] = farthest.id, farthest.distance.view(I64)
        heap.replace_farthest(heap.entries[last], last)
