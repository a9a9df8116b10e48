"""A search of a base that stays in its file: on this machine's threads, or on a cluster."""

import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from narrowcast.commands.neighbors.sides import StoredVectors
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.files.arrays import EVERYWHERE, DenseArray, StoredArray
from narrowcast.files.io.input import LocalInput
from narrowcast.files.io.parallel import ordered_map
from narrowcast.files.io.progress import Meter, Progress
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.search.searcher import Neighbors, Search, merged, search_part
from narrowcast.search.vectors import Question

_LABEL = "Searching"
# The base is held this many of its chunks at a time, which is about 128 MB.
_WINDOW_CHUNKS = 32


def search_stored(
    base: StoredVectors, question: Question, progress: Progress | None = None
) -> Neighbors:
    """One search takes in all of the base, so that what it has found screens what is to come."""
    array = base.array
    search, meter = Search(question, array.shape[0]), Meter(progress, _LABEL, array.shape[0])
    if (
        isinstance(array, DenseArray)
        and isinstance(array.file, LocalInput)
        and not array.is_big_endian
    ):
        windows = _mapped_windows(array)
    else:
        windows = _read_windows(array)
    for window, data in windows:
        search.add(over(data, array.dtype, window.shape), window.origin[0], meter.advance)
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


def _mapped_windows(array: DenseArray) -> Iterator[tuple[Chunk, Bytes]]:
    """Copying would take a fifth as long as searching for a thousand queries does."""
    for window in _windows(array):
        place = array.bytes_of(window)
        yield window, array.file.map_part(array.offset + place.start, place.stop - place.start)
    array.file.check_unchanged()


def _read_windows(array: StoredArray) -> Iterator[tuple[Chunk, Bytes]]:
    """Each is read into the memory of the last: by all threads, if the format allows."""
    chunks, own = row_chunks(array), threading.local()
    memory = np.empty(array.dtype.nbytes(_windows(array)[0].size), np.uint8)

    def fill(start: int, number: int) -> None:
        place, scratch = array.bytes_of(chunks[number]), vars(own).setdefault("scratch", Scratch())
        array.read_into(chunks[number], memory[place.start - start : place.stop - start], scratch)
        scratch.recycle()

    for first, window in zip(itertools.count(0, _WINDOW_CHUNKS), _windows(array)):
        place, numbers = array.bytes_of(window), range(len(chunks))[first : first + _WINDOW_CHUNKS]
        apply: Any = ordered_map if array.seek_points == EVERYWHERE else map
        list(apply(functools.partial(fill, place.start), numbers))
        yield window, memory[: place.stop - place.start]
