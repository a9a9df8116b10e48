"""Progress reports."""

import threading
from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called from any thread with a label, the amount done and the total."""


class Meter:
    def __init__(self, progress: Progress | None, label: str, total: int) -> None:
        self._progress, self._label, self._total = progress, label, total
        self._done, self._lock = 0, threading.Lock()

    def advance(self, count: int) -> None:
        if self._progress:
            with self._lock:
                self._done += count
                self._progress(self._label, self._done, self._total)
