"""Running extremes inside a kernel, each kept in one register."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from narrowcast.jit import F32, F64, U32, Type, Variable, Vector, constant, maximum, select, target
from narrowcast.jit.lanes import fold, split


def register_lanes(type: Type) -> int:
    return target().vector_bytes // type.bytes


def in_registers(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Combine the registers that a vector takes up into one."""
    return functools.reduce(combine, split(vector, min(register_lanes(vector.type), vector.lanes)))


class Extreme:
    """The greatest of the vectors seen, or what `pick` prefers. A NaN is passed over."""

    def __init__(self, start: Vector, pick: Callable[[Vector, Vector], Vector] = maximum) -> None:
        self._pick, self._start = pick, start.broadcast(register_lanes(start.type))
        self._best = Variable(self._start)

    def forget(self) -> None:
        self._best.value = self._start

    def see(self, values: Vector) -> None:
        for part in split(values, self._best.value.lanes):
            self._best.value = self._pick(part, self._best.value)

    def result(self) -> Vector:
        return fold(self._best.value, self._pick)


class Largest:
    """The greatest of values that are not negative, which stay in their own narrow lanes."""

    def __init__(self) -> None:
        # The lanes are not known until the first values come. What is not used costs nothing.
        self._extremes = {type: Extreme(constant(0, type)) for type in (F32, U32, F64)}

    def see(self, values: Vector, unit: float = 1.0) -> None:
        self._seen, self._unit = self._extremes[values.type], unit
        self._seen.see(values)

    def result(self) -> Vector:
        return self._seen.result().to(F64) * self._unit


class Magnitude(NamedTuple):
    """A magnitude as an F64 `head`. For 64-bit integers, `tail` is what that rounded away."""

    head: Vector
    tail: Vector | None = None

    def only(self, mask: Vector) -> "Magnitude":
        """Zero outside `mask`."""
        tail = None if self.tail is None else select(mask, self.tail, 0)
        return Magnitude(select(mask, self.head, 0), tail)

    def equals(self, other: "Magnitude") -> Vector:
        if self.tail is None or other.tail is None:
            return self.head == other.head
        return (self.head == other.head) & (self.tail == other.tail)


class LargestMagnitude:
    def __init__(self, *, has_tail: bool) -> None:
        self._head = Variable(constant(0, F64, register_lanes(F64)))
        self._tail = Variable(self._head.value) if has_tail else None

    def see(self, magnitudes: Magnitude) -> None:
        lanes = register_lanes(F64)
        for number, head in enumerate(split(magnitudes.head, lanes)):
            best = self._head.value
            if self._tail is not None and magnitudes.tail is not None:
                tail = split(magnitudes.tail, lanes)[number]
                wins = (head > best) | (head == best) & (tail > self._tail.value)
                self._tail.value = select(wins, tail, self._tail.value)
            self._head.value = maximum(head, best)

    def result(self) -> tuple[Vector, Vector]:
        """The head and the tail."""
        head = fold(self._head.value, maximum)
        if self._tail is None:
            return head, constant(0, F64)
        return head, fold(select(self._head.value == head, self._tail.value, -math.inf), maximum)
