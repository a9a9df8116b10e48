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
    batch_sizes = {name: _batch_size(call) for name, call in contestants.items()}
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            time.sleep(settle)
            if min(seconds[name], default=0) < LONG_SECONDS:
                _time_batch(call, batch_sizes[name])
            seconds[name].append(_time_batch(call, batch_sizes[name]))
    return seconds


def _batch_size(call: Callable[[], object]) -> int:
    call()  # The first may compile.
    once = _time_batch(call, 1)
    if once < BATCH_SECONDS / 10:
        once = _time_batch(call, 10)
    return math.ceil(BATCH_SECONDS / max(once, 1e-7))


def _time_batch(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count
