"""Signals that stop a run, but not the cleaning up after it."""

import _signal as signal  # type: ignore[import-not-found]  # Its wrapper's enums cost 30 µs a file.
import contextlib
import os
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
_NUMBERS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class SignalGate:
    """While it is shut, signals wait. The first that stops the run shuts it again."""

    def __init__(self) -> None:
        self._is_open = False
        self._handlers: dict[int, Any] = {}
        self._waiting: set[int] = set()
        self._process = os.getpid()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """At the end, the program gets its handlers back, and then the signals that waited."""
        if threading.current_thread() is threading.main_thread():
            for number in _NUMBERS:
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._handlers[number] = handler
                    signal.signal(number, self._handle)
        try:
            yield
        finally:
            self._uninstall()

    def open(self) -> None:
        self._is_open = True
        while self._waiting:
            self._handle(self._waiting.pop(), None)

    def shut(self) -> None:
        self._is_open = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # A forked process has nothing to clean up.
            self._waiting = {number}
            self._uninstall()
        elif not self._is_open:
            self._waiting.add(number)
        elif callable(handler := self._handlers[number]):
            self._is_open = False
            handler(number, frame)
            self._is_open = True
        else:  # The signal ends the process, which it will do once the stack has unwound.
            self._is_open = False
            self._waiting.add(number)
            raise SystemExit(128 + number)

    def _uninstall(self) -> None:
        # Ctrl-C's handler comes back last, since it may raise at once.
        for number, handler in reversed(self._handlers.items()):
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)
        for number in sorted(self._waiting, reverse=True):
            signal.raise_signal(number)
