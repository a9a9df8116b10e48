"""How long work tells of its progress."""

import threading
from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Is told, from any thread, what is being done, and how much of how much."""


class Meter:
    def __init__(self, progress: Progress | None, label: str, total: int) -> None:
        self._progress, self._label, self._total = progress, label, total
        self._done, self._lock = 0, threading.Lock()

    def advance(self, count: int) -> None:
        if self._progress:
            with self._lock:
                self._done += count
                self._progress(self._label, self._done, self._total)
