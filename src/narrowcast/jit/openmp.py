"""Running jobs on another library's OpenMP threads, for callers who alternate between the two.

Those threads spin for milliseconds after each parallel call. Our own workers would have to share
cores with them, and a job would then take up to twice as long.
"""

import ctypes
import threading

from narrowcast.jit import pool
from narrowcast.jit.launcher import pool_state
from narrowcast.jit.pool import Shared

_LOCK = threading.Lock()


class BorrowedTeam:
    """Within `with`, jobs run on the OpenMP runtime that the loaded `library` is linked to.

    GNU's, LLVM's and Intel's runtimes all have GNU's entry point. Without one, jobs run as usual.
    """

    def __init__(self, library: str) -> None:
        self._state, linked = pool_state(), ctypes.CDLL(library)
        functions = {Shared.START_TEAM: "GOMP_parallel", Shared.MEMBER_NUMBER: "omp_get_thread_num"}
        self._words = {}
        if all(hasattr(linked, name) for name in functions.values()):
            self._words[Shared.TEAM_MEMBER] = pool.team_member.address()
            for word, name in functions.items():
                self._words[word] = ctypes.c_int64.from_buffer(linked[name]).value

    def __enter__(self) -> None:
        with _LOCK:
            for word, address in self._words.items():
                self._state[word] = address
            self._state[Shared.BORROWERS] += bool(self._words)

    def __exit__(self, *exception: object) -> None:
        with _LOCK:
            self._state[Shared.BORROWERS] -= bool(self._words)
