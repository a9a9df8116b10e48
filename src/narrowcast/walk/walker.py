"""The one native loop of every walk. It finds each tile, stages it, and calls the body on it.

Shapes, strides, movers and the body are all run-time arguments, so it is compiled only once.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from narrowcast.jit import (
    I64,
    U8,
    Job,
    Pointer,
    Variable,
    Vector,
    loop,
    minimum,
    select,
    stack,
    task_kernel,
    when,
)
from narrowcast.jit.launcher import MAX_BUFFERS
from narrowcast.walk.tile import ENTRY_WORDS

Word = TypeVar("Word", int, Vector)

SCRATCH_BYTES = 96 * 1024


class Course(NamedTuple, Generic[Word]):
    """The walk as a whole. Its first two axes count tiles along the columns and along the rows."""

    body: Word
    buffer_count: Word
    rank: Word
    columns: Word
    rows: Word
    tile_columns: Word
    tile_rows: Word
    tiles: Word
    tasks: Word
    joins_rows: Word
    """Whether the body can take a tile as one long row."""


class Track(NamedTuple, Generic[Word]):
    """One buffer's way through the walk. Its strides along the course's axes follow it."""

    load: Word
    """The address of the mover that stages a tile before the body, or 0."""
    store: Word
    each_thread: Word
    offset: Word
    row_stride: Word
    step: Word
    scratch_offset: Word
    scratch_width: Word
    """The bytes of a staged code, or 0 if the body works on memory itself."""
    is_one_row: Word
    """Whether the rows of a tile are all the same staged row."""


def walker_job(
    course: Course[int],
    sizes: Sequence[int],
    tracks: Sequence[tuple[Track[int], Sequence[int]]],
    nanoseconds: float,
) -> Job:
    words = [*course, *sizes, *(word for track, strides in tracks for word in (*track, *strides))]
    return Job(_walk.address(), words, course.tasks, nanoseconds)


@task_kernel
def _walk(parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector) -> Vector:
    walker, status = _Walker(parameters.view(I64), buffers, thread), Variable(0)
    course = walker.course
    share, spare = course.tiles // course.tasks, course.tiles % course.tasks
    first, last = (at * share + minimum(at, spare) for at in (task, task + 1))
    for tile in loop(first, last):
        status.value |= walker.visit(tile)
    return status.value


class _Walker:
    def __init__(self, words: Pointer, buffers: Pointer, thread: Vector) -> None:
        self.course = Course(*(words[at] for at in range(len(Course._fields))))
        self._words, self._buffers, self._thread = words, buffers, thread
        self._sizes = words + len(Course._fields)
        self._places = stack(I64, MAX_BUFFERS)
        self._entries = stack(I64, MAX_BUFFERS * ENTRY_WORDS)
        self._scratch = stack(U8, SCRATCH_BYTES)

    def visit(self, tile: Vector) -> Vector:
        course = self.course
        column_tile, row_tile = tile % self._sizes[0], tile // self._sizes[0] % self._sizes[1]
        columns = minimum(course.tile_columns, course.columns - column_tile * course.tile_columns)
        rows = minimum(course.tile_rows, course.rows - row_tile * course.tile_rows)
        self._find(tile)
        for slot in loop(course.buffer_count):
            self._enter(slot, columns)
            self._move(slot, "load", rows, columns)
        joins = course.joins_rows != 0
        status = self._words.pointer(Course._fields.index("body")).call(
            self._entries, select(joins, 1, rows), select(joins, rows * columns, columns)
        )
        for slot in loop(course.buffer_count):
            self._move(slot, "store", rows, columns)
        return status

    def _find(self, tile: Vector) -> None:
        """Work out the bit at which the tile starts in each buffer."""
        for slot in loop(self.course.buffer_count):
            track = self._track(slot)
            self._places[slot] = track.offset + 8 * self._thread * track.each_thread
        rest = Variable(tile)
        for axis in loop(self.course.rank):
            index, rest.value = rest.value % self._sizes[axis], rest.value // self._sizes[axis]
            for slot in loop(self.course.buffer_count):
                self._places[slot] += index * self._track_words(slot)[len(Track._fields) + axis]

    def _enter(self, slot: Vector, columns: Vector) -> None:
        """Tell the body where to find a buffer's rows."""
        track, entry = self._track(slot), self._entries + slot * ENTRY_WORDS
        entry.set_pointer(0, self._memory(slot))
        entry[1], entry[2] = track.row_stride >> 3, track.step >> 3
        with when(track.scratch_width != 0):
            entry.set_pointer(0, self._scratch + track.scratch_offset)
            entry[1] = select(track.is_one_row != 0, 0, columns * track.scratch_width)

    def _move(self, slot: Vector, direction: str, rows: Vector, columns: Vector) -> None:
        track = self._track(slot)
        mover = self._track_words(slot).pointer(Track._fields.index(direction))
        with when(mover.address() != 0):
            memory = (self._memory(slot), self._places[slot] & 7, track.row_stride, track.step)
            scratch = self._scratch + track.scratch_offset
            mover.call(*memory, scratch, select(track.is_one_row != 0, 1, rows), columns)

    def _memory(self, slot: Vector) -> Pointer:
        return self._buffers.pointer(slot) + (self._places[slot] >> 3)

    def _track_words(self, slot: Vector) -> Pointer:
        rank = self.course.rank
        return self._sizes + (rank + slot * (len(Track._fields) + rank))

    def _track(self, slot: Vector) -> Track[Vector]:
        words = self._track_words(slot)
        return Track(*(words[at] for at in range(len(Track._fields))))
