"""Running extremes inside a kernel, each kept in one register."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from narrowcast.jit import F64, Type, Variable, Vector, constant, maximum, select, target
from narrowcast.jit.lanes import fold, split


def register_lanes(type: Type) -> int:
    return target().vector_bytes // type.bytes


def in_registers(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Combine the registers that a vector takes up into one."""
    return functools.reduce(combine, split(vector, min(register_lanes(vector.type), vector.lanes)))


class Extreme:
    """The greatest of the vectors seen, or what `pick` prefers. A NaN is passed over."""

    def __init__(
        self, start: Vector | None = None, pick: Callable[[Vector, Vector], Vector] = maximum
    ) -> None:
        start = constant(0, F64) if start is None else start
        self._pick, self._best = pick, Variable(start.broadcast(register_lanes(start.type)))

    def see(self, values: Vector) -> None:
        for part in split(values, self._best.value.lanes):
            self._best.value = self._pick(part, self._best.value)

    def result(self) -> Vector:
        return fold(self._best.value, self._pick)


class Size(NamedTuple):
    """A size in F64, and for 64-bit integers exactly what that leaves out."""

    head: Vector
    tail: Vector | None = None

    def only(self, mask: Vector) -> "Size":
        """Zero outside `mask`."""
        tail = None if self.tail is None else select(mask, self.tail, 0)
        return Size(select(mask, self.head, 0), tail)

    def equals(self, other: "Size") -> Vector:
        if self.tail is None or other.tail is None:
            return self.head == other.head
        return (self.head == other.head) & (self.tail == other.tail)


class LargestSize:
    def __init__(self, *, has_tail: bool) -> None:
        self._head = Variable(constant(0, F64, register_lanes(F64)))
        self._tail = Variable(self._head.value) if has_tail else None

    def see(self, sizes: Size) -> None:
        lanes = register_lanes(F64)
        for number, head in enumerate(split(sizes.head, lanes)):
            best = self._head.value
            if self._tail is not None and sizes.tail is not None:
                tail = split(sizes.tail, lanes)[number]
                wins = (head > best) | (head == best) & (tail > self._tail.value)
                self._tail.value = select(wins, tail, self._tail.value)
            self._head.value = maximum(head, best)

    def result(self) -> tuple[Vector, Vector]:
        """The head and the tail."""
        head = fold(self._head.value, maximum)
        if self._tail is None:
            return head, constant(0, F64)
        return head, fold(select(self._head.value == head, self._tail.value, -math.inf), maximum)
