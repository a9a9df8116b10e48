"""The driver that runs on Dask. Workers share a file system, and each writes its own chunks.

A task only reads the input and writes fixed places in the unfinished output, so Dask can repeat
one whose worker died. The client publishes the output once every task has synced its part.
"""

import collections
import contextlib
import itertools
import logging
import math
import pickle
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import narrowcast
from narrowcast.advice import current_spelling, spelled_by
from narrowcast.drivers.threads import Driver, Pass, Result, Task, work_through
from narrowcast.errors import Error
from narrowcast.files.io.progress import Progress
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.io.system import sync
from narrowcast.files.messages import import_extra

CONNECT_SECONDS = 10
# How long a cluster may be without workers, as when it starts or replaces one.
IDLE_SECONDS = 60
# Tasks in flight for each of the cluster's threads. They hide a slow or a lost task.
_TASKS_A_THREAD = 8


class ClusterDriver(Driver):
    # A quarter of a gigabyte: long beside the scheduler's millisecond, and little to lose.
    chunks_a_task = 64

    def __init__(self, client: Any, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._client = client

    def _results(
        self,
        passes: Sequence[Pass[Result]],
        tasks: Iterable[Task],
        merge: Callable[[Result, Result], Result],
        advance: Callable[[int], None],
    ) -> Generator[tuple[int, Result], None, None]:
        # Pickled here, so that what cannot be sent is refused in our own words.
        orders = [pickle.dumps((each, merge, current_spelling())) for each in passes]

        def submit(task: Task) -> tuple[Task, Any]:
            arguments = narrowcast.__version__, orders[task.pass_number], task.chunk_numbers
            return task, self._client.submit(_perform, *arguments, pure=False)

        submitted, running = map(submit, tasks), collections.deque[tuple[Task, Any]]()
        most, asked = 0, -math.inf
        try:
            while True:
                if time.monotonic() - asked > 1:  # Asking takes as long as a small task.
                    most, asked = _TASKS_A_THREAD * max(self._threads(), 1), time.monotonic()
                running.extend(itertools.islice(submitted, max(most - len(running), 0)))
                if not running:
                    return
                task, future = running[0]
                if isinstance(outcome := self._wait_for(future), OSError):
                    raise outcome
                result, count = outcome
                running.popleft()
                advance(count)
                yield task.pass_number, result
        finally:
            with contextlib.suppress(Exception):  # The scheduler may be what failed.
                self._client.cancel([future for _, future in running])

    def _threads(self) -> int:
        with _cluster_faults():
            return sum(self._client.nthreads().values())

    def _wait_for(self, future: Any) -> Any:
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < IDLE_SECONDS:
            with _cluster_faults(), contextlib.suppress(TimeoutError):
                return future.result(timeout=min(IDLE_SECONDS, 2))
            if self._threads():
                last_seen = time.monotonic()
        raise Error(
            f"The cluster has had no worker for {IDLE_SECONDS} s. Start some with dask worker."
        )


@contextlib.contextmanager
def connected(cluster: Any, progress: Progress | None) -> Iterator[Driver]:
    """A driver on a scheduler's address, a Dask cluster or a `Client`, which stays open."""
    distributed = import_extra("distributed", "dask")
    if isinstance(cluster, distributed.Client):
        yield ClusterDriver(cluster, progress)
        return
    try:
        client = distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Error(
            f"No Dask scheduler answers at {cluster} ({str(error).splitlines()[0]}).\n"
            "Check the address that dask scheduler printed."
        ) from None
    with _without_tracebacks(), contextlib.closing(client):
        yield ClusterDriver(client, progress)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Dask logs one for each try at reaching a lost scheduler, which we report in a line."""

    def has_none(record: logging.LogRecord) -> bool:
        return not record.exc_info

    with contextlib.ExitStack() as filters:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(has_none)
            filters.callback(handler.removeFilter, has_none)
        yield


@contextlib.contextmanager
def _cluster_faults() -> Iterator[None]:
    from concurrent.futures import CancelledError

    distributed = import_extra("distributed", "dask")
    try:
        yield
    except distributed.KilledWorker:
        raise Error("One task lost its worker several times. See the workers' logs.") from None
    except (CancelledError, distributed.comm.CommClosedError, ConnectionError) as error:
        raise Error(
            f"The Dask scheduler was lost ({type(error).__name__}). Run it again."
        ) from None


def _perform(version: str, order: bytes, chunk_numbers: range) -> tuple[Any, int] | OSError:
    """On a worker: one task's merged result, and the count of its values.

    An OSError is returned. Raised, a disk's timeout or reset would look like one of Dask's own.
    """
    if version != narrowcast.__version__:
        raise Error(f"A worker has narrowcast {narrowcast.__version__}. Install {version} there.")
    each, merge, spelling = pickle.loads(order)
    sizes: list[int] = []
    try:
        with spelled_by(spelling):
            result = work_through(each, chunk_numbers, merge, Scratch(), sizes.append)
        for path in each.writes:
            sync(path)
    except (FileNotFoundError, PermissionError) as error:
        import socket

        path = Path(error.filename or "a file")
        place = f"the output's folder, {path.parents[1]}" if path in each.writes else path
        raise Error(
            f"The worker on {socket.gethostname()} cannot reach {place} ({error.strerror}).\n"
            "Workers must share a file system with this machine, under the same paths."
        ) from None
    except OSError as error:
        return error
    return result, sum(sizes)
