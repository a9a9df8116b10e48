"""Control flow inside a kernel, written as Python's own `for` and `with`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from narrowcast.jit.emitter import builder, stack_slot
from narrowcast.jit.vector import Value, Vector, unify


class Variable:
    """A value that changes across iterations or branches. It lives in a register.

    A Python number starts a 64-bit integer.
    """

    def __init__(self, initial: Value) -> None:
        (self._initial,) = unify(initial)
        self._slot = stack_slot(self._initial.llvm.type)
        self.value = self._initial

    @property
    def value(self) -> Vector:
        loaded = builder().load(self._slot, typ=self._initial.llvm.type)
        return Vector(loaded, self._initial.type, self._initial.lanes)

    @value.setter
    def value(self, new: Value) -> None:
        builder().store(unify(new, self._initial)[0].llvm, self._slot)


@contextmanager
def when(condition: Vector, *, likely: bool | None = None) -> Iterator[None]:
    """Run the block only if the scalar `condition` holds."""
    with builder().if_then(condition.llvm, likely):
        yield


@contextmanager
def loop_while(condition: Callable[[], Vector]) -> Iterator[None]:
    """Repeat the block for as long as `condition()` holds."""
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().llvm, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def loop(start: Value, stop: Value | None = None, step: Value = 1) -> Iterator[Vector]:
    """Like `range`, with a positive step, but the body is emitted once and repeats at run time."""
    first, last = unify(0, start) if stop is None else unify(start, stop)
    counter = Variable(first)
    with loop_while(lambda: counter.value < last):
        yield counter.value
        counter.value += step


def repeat(start: Value, stop: Value, step: Value = 1) -> Iterator[Vector]:
    """`loop`, for a range that is never empty. It tests only after the body, so is tighter."""
    first, last = unify(start, stop)
    counter, body, after = Variable(first), *(builder().append_basic_block() for _ in range(2))
    builder().branch(body)
    builder().position_at_end(body)
    yield counter.value
    counter.value += step
    builder().cbranch((counter.value < last).llvm, body, after)
    builder().position_at_end(after)
