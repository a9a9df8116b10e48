"""A record says the same in Python and in a kernel, and jobs run every task of theirs once."""

import weakref
from typing import NamedTuple

import numpy as np
import pytest

from narrowcast.jit import F64, I64, Job, loop, task_kernel
from narrowcast.jit.records import (
    Address,
    Float,
    Quad,
    Table,
    Word,
    as_word,
    in_place,
    read,
    unpacker,
    write,
)
from tests.jit.native import run

pytestmark = pytest.mark.usefixtures("uncached")


class Line(NamedTuple):
    slope: Float
    count: Word
    points: Table[Word]


class Drawing(NamedTuple):
    lines: Table[Line]
    corner: Quad
    offsets: Address


class Totals(NamedTuple):
    count: Word
    total: Float
    bits: Word


class Nest(NamedTuple):
    corner: Quad
    totals: Totals


def test_tables_floats_tuples_and_arrays_reach_a_kernel():
    def define(parameters, results):
        drawing = read(Drawing, parameters)
        for number in loop(drawing.corner[3]):
            line = drawing.lines[number]
            results[number] = drawing.offsets.view(F64)[number]
            for at in loop(line.count):
                results[number] += line.points[at].to(F64) * line.slope

    lines = [Line(0.5, 2, [1, 2]), Line(9, 0, []), Line(-2, 3, (10, np.int64(20), 30))]
    results = np.zeros(3)
    run(define, results, parameters=Drawing(lines, (0, 0, 0, 3), np.float64([100, 200, 300])))
    assert results.tolist() == [101.5, 200, 180]


def test_a_record_that_is_updated_in_place_comes_back():
    def define(parameters, memory):
        totals = in_place(Totals, memory)
        for number in loop(4):
            totals.count += 1
            totals.total += number.to(F64) / 4
        totals.bits = read(Totals, parameters).bits
        with pytest.raises(AttributeError):
            totals.misspelt = 1

    memory = np.zeros(3, np.int64)
    run(define, memory, parameters=Totals(0, 0, as_word(2**64 - 1)))
    assert unpacker(Totals, bits="Q")(memory) == Totals(4, 1.5, 2**64 - 1)


def test_a_kernel_reads_what_a_kernel_wrote():
    def define(parameters, memory):
        nest = read(Nest, write(Nest((1, 2, 3, memory[0]), Totals(5, 6, 7))))
        write(nest.totals._replace(count=nest.corner[3]), memory)

    memory = np.int64([4, 0, 0])
    run(define, memory)
    assert unpacker(Totals)(memory) == Totals(4, 6.0, 7)


@task_kernel
def mark(parameters, buffers, task, thread):
    (buffers.pointer(0, I64) + task).atomic("add", 1)
    buffers.pointer(1, I64).atomic("max", thread)
    return 1 << (task & 3)


def test_a_job_keeps_the_arrays_of_its_record_alive():
    offsets = np.zeros(3)
    job, reference = Job(mark.address(), Drawing([], (0,) * 4, offsets), 0, 0), weakref.ref(offsets)
    del offsets
    assert reference() is not None
    del job
    assert reference() is None


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_task_runs_once_and_their_results_are_joined(set_threads, threads):
    set_threads(threads)
    job = Job(mark.address(), (), tasks=1001, nanoseconds=1e9)
    runs, highest = np.zeros(1001, np.int64), np.zeros(1, np.int64)
    assert [job.run(runs, highest) for _ in range(5)] == [0b1111] * 5
    assert (runs == 5).all()
    assert highest[0] < job.threads == threads


def test_a_record_s_arrays_live_as_long_as_the_function_that_runs_its_job():
    values = np.zeros(4)
    watched, run = weakref.ref(values), Job(0, (values,), 0, 1).run
    del values
    assert watched() is not None
    del run
    assert watched() is None
