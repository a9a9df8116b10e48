"""Timing several contestants fairly on a noisy machine."""

import math
import time
from collections.abc import Callable, Mapping

# A batch of calls lasts at least this long, so that the clock's own cost is lost in it.
BATCH_SECONDS = 0.004
# Long enough for the last contestant's spinning threads to fall asleep.
SETTLE_SECONDS = 0.015
# A call this long is not slowed by a cold cache or a sleeping thread.
LONG_SECONDS = 0.05


def time_rounds(
    contestants: Mapping[str, Callable[[], object]], rounds: int, settle: float = SETTLE_SECONDS
) -> dict[str, list[float]]:
    """The seconds of one warm call in each round. Contestants take turns, so noise hits all."""
    estimates = {name: _estimate(call) for name, call in contestants.items()}
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            count = math.ceil(BATCH_SECONDS / estimates[name])
            time.sleep(settle)
            if estimates[name] < LONG_SECONDS:
                _time_batch(call, count)
            seconds[name].append(_time_batch(call, count))
    return seconds


def _estimate(call: Callable[[], object]) -> float:
    call()  # The first may compile.
    once = _time_batch(call, 1)
    return max(_time_batch(call, 10), 1e-7) if once < BATCH_SECONDS / 10 else once


def _time_batch(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
