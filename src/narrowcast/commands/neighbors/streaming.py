"""A search of a base that stays in its file: on this machine's threads, or on a cluster."""

import contextvars
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from narrowcast.commands.neighbors.sides import StoredVectors
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.operand import Operand
from narrowcast.search.searcher import Neighbors, Search, merged, search_part
from narrowcast.search.vectors import Question

_LABEL = "Searching"
# The base is searched this many of its chunks at a time, or about 100 MB. Two are held at once.
_WINDOW_CHUNKS = 24


def search_stored(
    base: StoredVectors, question: Question, progress: Progress | None = None
) -> Neighbors:
    """One search takes in all of the base, so that what it has found screens what is to come."""
    array = base.array
    search, meter = Search(question, array.shape[0]), Meter(progress, _LABEL, array.shape[0])
    read, windows = _WindowReader(array), _windows(array)
    with ThreadPoolExecutor(1, "narrowcast-search") as reader:
        # The next window is read while this one is searched, so that a slow disk is never idle.
        in_context: Any = contextvars.copy_context().run
        following = reader.submit(in_context, read, 0)
        for number, window in enumerate(windows):
            rows = following.result()
            if number + 1 < len(windows):
                following = reader.submit(in_context, read, number + 1)
            search.add(rows, window.origin[0], meter.advance)
    return search.result()


def search_on_cluster(base: StoredVectors, question: Question, driver: Driver) -> Neighbors:
    array = base.array
    driver.chunks_a_task = max(driver.chunks_a_task // _WINDOW_CHUNKS, 1)
    each = Pass(
        functools.partial(_search_window, array, question), _windows(array), array.seek_points
    )
    (found,) = driver.run(_LABEL, [each], functools.partial(merged, question.metric, question.k))
    assert found is not None
    return found


def _search_window(
    array: StoredArray, question: Question, window: Chunk, scratch: Scratch
) -> Neighbors:
    return search_part(question, array.read(window, scratch), window.origin[0])


def row_chunks(array: StoredArray) -> Chunks:
    return Chunks.of(array.shape, array.dtype.bits, whole_rows=True)


def _windows(array: StoredArray) -> Chunks:
    return Chunks(array.shape, 0, row_chunks(array).step * _WINDOW_CHUNKS)


class _WindowReader:
    """Maps a window if it can: a copy takes a fifth as long as a search for a thousand queries."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self._memories, self._own = array, (Scratch(), Scratch()), threading.local()

    def __call__(self, number: int) -> Operand:
        """The window stays valid until the next but one is read."""
        array, window, chunks = self._array, _windows(self._array)[number], row_chunks(self._array)
        if mapped := array.map_rows(window):
            return mapped
        place, memory = array.bytes_of(window), self._memories[number % 2]
        memory.recycle()
        data = memory.take(place.stop - place.start)
        numbers = range(len(chunks))[number * _WINDOW_CHUNKS :][:_WINDOW_CHUNKS]
        apply: Any = ordered_map if array.seek_points == EVERYWHERE else map
        list(apply(lambda each: self._fill(data, place.start, chunks[each]), numbers))
        return over(data, array.dtype, window.shape)

    def _fill(self, data: Bytes, start: int, chunk: Chunk) -> None:
        place, scratch = (
            self._array.bytes_of(chunk),
            vars(self._own).setdefault("scratch", Scratch()),
        )
        self._array.read_into(chunk, data[place.start - start : place.stop - start], scratch)
        scratch.recycle()
