"""Each query's k nearest so far, in a binary heap with the farthest on top.

Entries are ordered by distance and then by id, so the order of arrival does not matter. Where there
are too few queries to share out, threads take a stripe of the base each, with heaps of their own.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import (
    F64,
    I64,
    U64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    loop,
    loop_while,
    maximum,
    minimum,
    task_kernel,
    when,
)
from narrowcast.jit.records import Address, Word, read

# An entry is one integer, with the distance above the id, so that two compare in two instructions.
_ENTRY = Type("signed", 128)
ENTRY_WORDS = 2


def entry_of(distance: Vector, id: Vector) -> Vector:
    return _in_order(distance.view(I64)).to(_ENTRY) << 64 | id.view(U64).to(_ENTRY)


def _distance_of(entry: Vector) -> Vector:
    return _in_order((entry >> 64).to(I64)).view(F64)


def _in_order(bits: Vector) -> Vector:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63).view(U64) >> 1).view(I64)


class Heap:
    """In a kernel. It is always full, at first of entries that are infinitely far."""

    def __init__(self, entries: Pointer, size: Vector) -> None:
        self.entries, self._size = entries, size

    @property
    def farthest_distance(self) -> Vector:
        return _distance_of(self.entries[0])

    def offer(self, entry: Vector) -> Vector:
        """Returns whether it was taken."""
        with when(is_nearer := entry < self.entries[0], likely=False):
            self.replace_farthest(entry, self._size)
        return is_nearer

    def clear(self) -> None:
        for place in loop(self._size * ENTRY_WORDS):
            self.entries.view(F64)[place] = float("inf")

    def drain(self, ids: Pointer, distances: Pointer) -> None:
        """Write the entries as words, nearest first. The heap is used up."""
        for taken in loop(self._size):
            last, farthest = self._size - 1 - taken, self.entries[0]
            ids[last], distances[last] = farthest.to(I64), _distance_of(farthest).view(I64)
            self.replace_farthest(self.entries[last], last)

    def replace_farthest(self, entry: Vector, size: Vector) -> None:
        """Sink the top's place to a leaf, and let `entry` rise from there.

        Most entries belong near the leaves, so this takes fewer unpredictable branches.
        """
        entries, hole = self.entries, Variable(0)
        with loop_while(lambda: 2 * hole.value + 1 < size):
            left = 2 * hole.value + 1
            child = left + (entries[minimum(left + 1, size - 1)] > entries[left]).to(I64)
            entries[hole.value] = entries[child]
            hole.value = child

        def parent() -> Vector:
            return maximum(hole.value - 1, 0) >> 1

        with loop_while(lambda: (hole.value > 0) & (entries[parent()] < entry)):
            entries[hole.value] = entries[parent()]
            hole.value = parent()
        entries[hole.value] = entry


class Heaps(NamedTuple):
    memory: Address
    stripes: Word
    queries: Word
    k: Word

    @classmethod
    def empty(cls, stripes: int, queries: int, k: int) -> "Heaps":
        return cls(np.full((stripes, queries, k, ENTRY_WORDS), np.inf), stripes, queries, k)

    def of(self, stripe: Vector | int, query: Vector) -> Heap:
        """In a kernel."""
        first = (stripe * self.queries + query) * self.k
        return Heap(self.memory.view(_ENTRY) + first, self.k)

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
    heap.drain(*(buffers.pointer(at, I64) + query * heaps.k for at in range(2)))
