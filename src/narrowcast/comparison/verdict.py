"""Whether every element passes, which takes a fraction of the time that the statistics do."""

from collections.abc import Callable, Sequence
from typing import Any

from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.screen import is_clearly_within, shrunk_limits
from narrowcast.comparison.tolerance import Limits, Tolerance
from narrowcast.jit import F32, MASK, Variable, Vector, constant, current_target, when
from narrowcast.jit.lanes import any_lane
from narrowcast.jit.records import as_words
from narrowcast.operand.form import Form
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body
from narrowcast.walk.walk import Walk


def plan_verdict(
    actual: Form, expected: Form, tolerance: Tolerance
) -> Callable[[Sequence[Any], Sequence[Any]], bool]:
    """What takes the buffers of both sides, and says whether all their elements pass."""
    operands = {
        "actual": Access(actual),
        "expected": Access(expected),
        "limits": Access.of_record(),
    }
    lanes, limits = current_target().vector_bytes // 4, as_words(tolerance.limits())
    run = Walk(_any_fails, actual.shape, operands, nanoseconds=0.15, lanes=lanes).run
    return lambda first, second: not run(*first, *second, limits)


@body
def _any_fails(tile: Tile, *, actual: Port, expected: Port, limits: Port) -> Vector:
    judge, fails = Judge(actual, expected, tile.record(Limits, limits)), Variable(constant(0, MASK))
    rtol, atol = shrunk_limits(judge)
    for span in tile.spans():
        first, second = judge.reals(span)
        passes = first == second if first.type == second.type else constant(0, MASK, span.lanes)
        if judge.is_narrow:
            passes |= is_clearly_within(first.to(F32), second.to(F32), rtol, atol)
        with when(any_lane(~passes)):
            pair = Pair(span, judge)
            fails.value |= any_lane(pair.fails | pair.is_unmatched)
    return fails.value
