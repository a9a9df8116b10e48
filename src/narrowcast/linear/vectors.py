"""A matrix times one vector. Each value is used once, so it is read where it lies, at memory speed.

The summed axis is cut into slices, which threads may share and float32 can sum within the accuracy
rule. A second job adds the slices' sums in float64. So the order of adding depends only on the
depth and on which of the matrix's axes is consecutive. It is not the general product's order.

Both kernels read a few rows at once. They pick rows that lie far apart, since the processor fetches
ahead best in long streams.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.codec.decoder import code_type, decode, float_format
from narrowcast.dtypes import DType
from narrowcast.jit import (
    F64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    minimum,
    plan_cache,
    stack,
    target,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import Dot
from narrowcast.jit.job import threads_for
from narrowcast.jit.lanes import fold
from narrowcast.jit.records import Word, read
from narrowcast.linear.epilogue import result_codes
from narrowcast.linear.gemm import PIECE_VALUES, Buffers, Gemm, plan_conversion, row_stride
from narrowcast.operand.form import Form
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.product.workspace import Areas, round_up, scratch

# A dot product keeps this many bytes of running sums on every target, to hide the adder's delay.
_RUNNING_BYTES = 128
# A task's sums stay in the first cache, and it still reads long runs of the matrix.
_TASK_OUTPUTS = 4096
# This many terms are added to the sums for each time that those are loaded and stored.
_TERMS_AT_ONCE = 8
# This many dot products share each load of the vector, if the registers allow.
_DOTS_AT_ONCE = 4
# One core reads about this much from its second cache.
_BYTES_A_NANOSECOND = 100
_ONE = np.ones(1)


class _Types(NamedTuple):
    matrix: DType
    vector: DType
    sums: Type
    out: DType


class _Sides(NamedTuple):
    """So many `pairs` of a matrix and a vector. Strides are in values."""

    outputs: Word
    depth: Word
    output_stride: Word
    term_stride: Word
    vector_stride: Word
    pairs: Word
    next_matrix: Word
    next_vector: Word


class _VectorPlan(NamedTuple):
    sides: _Sides
    slices: Word
    slice_terms: Word
    task_outputs: Word
    output_tasks: Word


@plan_cache
def plan_vector_product(a: Form, b: Form, out: Form, dot: Dot) -> Gemm | None:
    """None unless each matrix meets one vector, and it and `out` are plain and lie suitably."""
    if not (a.size and b.size and _is_plain(out) and _value_stride(out) in (0, 1)):
        return None
    batch = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else ()
    values = math.prod(batch) * a.shape[-1]
    is_left = b.size != values
    if is_left and (a.size != values or len(b.shape) > len(batch) + 2):
        return None
    vector, matrix = (a, b) if is_left else (b, a)
    if (sides := _sides_of(matrix, vector, len(batch), is_left)) is None:
        return None

    areas, convert = Areas(), None
    if not _is_plain(vector) or (sides.term_stride == 1 and sides.vector_stride != 1):
        if batch or values > PIECE_VALUES:
            return None
        convert, vector = plan_conversion(vector, 0, dot, areas)
        sides = sides._replace(vector_stride=1)
    multiply = _plan_slices(sides, _Types(matrix.dtype, vector.dtype, dot.sums, out.dtype), areas)
    if not areas.size:
        if is_left:
            return Gemm(lambda a, b, out, _, __: multiply(b[0], a[0], out), None)
        return Gemm(lambda a, b, out, _, __: multiply(a[0], b[0], out), None)

    def run(a: Buffers, b: Buffers, out: Any, _: Any, __: Any) -> None:
        (vector, matrix), memory = (a, b) if is_left else (b, a), scratch(areas.size)
        multiply(matrix[0], (convert(vector, memory) if convert else vector)[0], out, memory)

    return Gemm(run, None)


def _is_plain(form: Form) -> bool:
    """Whether it holds bare numbers of whole bytes, of which a code of 0 adds nothing."""
    dtype = form.dtype
    is_number = dtype.is_integer or (dtype.is_float and dtype.has_zero)
    is_whole = dtype.bits == form.width == 8 * dtype.itemsize
    is_even = not any(stride % form.width for stride in form.strides)
    return is_number and is_whole and is_even and not (form.scaling or form.is_swapped)


def _value_stride(form: Form, axes: slice = slice(None)) -> int | None:
    """In values, from each to the next along those axes, if that is always the same."""
    stride = row_stride(form._replace(shape=(*form.shape[axes], 1), strides=form.strides[axes]))
    return None if stride is None else 8 * stride // form.width


def _sides_of(matrix: Form, vector: Form, batch_rank: int, is_left: bool) -> _Sides | None:
    """None unless the matrix's outputs or its terms are consecutive. The vector `is_left` of it."""
    batch, own = slice(batch_rank), slice(batch_rank, None)
    summed, kept = (-2, slice(-1, None)) if is_left else (-1, slice(batch_rank, -1))
    outputs, across = math.prod(matrix.shape[kept]), _value_stride(matrix, kept)
    along, pairs = matrix.strides[summed] // matrix.width, math.prod(matrix.shape[batch])
    steps = _value_stride(matrix, batch), _value_stride(vector, batch)
    sides = _Sides(
        outputs, matrix.shape[summed], across, along, _value_stride(vector, own), pairs, *steps
    )
    is_suitable = _is_plain(matrix) and None not in sides and 1 in (outputs, across, along)
    return sides if is_suitable else None


def _plan_slices(sides: _Sides, types: _Types, areas: Areas) -> Callable[..., Any]:
    """What takes the matrix, the vector, out, and scratch if `areas` has any."""
    lanes = _RUNNING_BYTES // types.sums.bytes if sides.term_stride == 1 else 1
    slices, outputs = -(-sides.depth // (CHUNK_WORDS * lanes)), sides.outputs
    if slices == 1:
        return _plan_job(sides, sides.depth, types).run
    terms = round_up(-(-sides.depth // slices), max(lanes, _TERMS_AT_ONCE))
    slices, partial = -(-sides.depth // terms), float_format(types.sums)
    start = areas.add(partial.nbytes(sides.pairs * slices * outputs))
    sum_slices = _plan_job(sides, terms, types._replace(out=partial)).run
    by_ones = _Sides(outputs, slices, 1, outputs, 0, sides.pairs, slices * outputs, 0)
    add_up = _plan_job(by_ones, slices, _Types(partial, float_format(F64), F64, types.out)).run

    def multiply(matrix: Any, vector: Any, out: Any, memory: Any) -> None:
        sums = memory[start:] if start else memory
        sum_slices(matrix, vector, sums)
        add_up(sums, _ONE, out)

    return multiply


def _plan_job(sides: _Sides, slice_terms: int, types: _Types) -> Job:
    """Each slice of each matrix gives a row of `out`."""
    outputs, slices = sides.outputs, -(-sides.depth // slice_terms)
    rows, size = sides.pairs * slices, types.matrix.nbytes(sides.pairs * outputs * sides.depth)
    nanoseconds = max(size / _BYTES_A_NANOSECOND, 1)
    threads, is_dot = threads_for(nanoseconds), sides.term_stride == sides.vector_stride == 1
    # Dot products can be shared out finely. Otherwise, short runs of the matrix would be slow.
    wanted = -(-threads * (4 if is_dot and threads > 1 else 1) // rows)
    task_outputs = -(-outputs // max(wanted, -(-outputs // _TASK_OUTPUTS)))
    task_outputs = round_up(task_outputs, _DOTS_AT_ONCE if is_dot else 16)
    plan = _VectorPlan(sides, slices, slice_terms, task_outputs, -(-outputs // task_outputs))
    kernel = _take_dot_products if is_dot else _add_multiples
    return Job(kernel.address(types=types), plan, rows * plan.output_tasks, nanoseconds)


class _VectorTask:
    """In a kernel: some outputs of one slice. The pointers start at those."""

    def __init__(self, parameters: Pointer, buffers: Pointer, task: Vector, types: _Types) -> None:
        plan, self._types = read(_VectorPlan, parameters), types
        sides = self.sides = plan.sides
        row, first = task // plan.output_tasks, task % plan.output_tasks * plan.task_outputs
        pair, start = row // plan.slices, row % plan.slices * plan.slice_terms
        self.outputs = minimum(plan.task_outputs, sides.outputs - first)
        self.terms = minimum(plan.slice_terms, sides.depth - start)
        matrix = pair * sides.next_matrix + first * sides.output_stride + start * sides.term_stride
        vector = pair * sides.next_vector + start * sides.vector_stride
        self._matrix = buffers.pointer(0, code_type(types.matrix)) + matrix
        self._vector = buffers.pointer(1, code_type(types.vector)) + vector
        self._out = buffers.pointer(2, code_type(types.out)) + (row * sides.outputs + first)

    def matrix(self, at: Vector, lanes: int, count: Vector | None) -> Vector:
        codes = (self._matrix + at).load(lanes, count)
        return decode(codes, self._types.matrix).to(self._types.sums)

    def vector(self, at: Vector, lanes: int = 1, count: Vector | None = None) -> Vector:
        codes = (self._vector + at).load(lanes, count)
        return decode(codes, self._types.vector).to(self._types.sums)

    def write(self, at: Vector, sums: Vector, count: Vector | None = None) -> None:
        (self._out + at).store(result_codes(sums, self._types.out), count)


def _in_vectors(total: Vector, lanes: int, step: Callable[[Vector, Vector | None], None]) -> None:
    """`step(at, count)` for each whole vector, with no count, and then for any part of one."""
    whole = total & -lanes
    for at in loop(0, whole, lanes):
        step(at, None)
    with when(whole < total):
        step(whole, total - whole)


@task_kernel
def _add_multiples(
    parameters: Pointer, buffers: Pointer, number: Vector, thread: Vector, *, types: _Types
) -> None:
    """For a matrix whose outputs are consecutive."""
    task, sums = _VectorTask(parameters, buffers, number, types), stack(types.sums, _TASK_OUTPUTS)
    lanes = target().vector_bytes // types.sums.bytes

    def add(terms: Sequence[Vector]) -> None:
        factors = [task.vector(term * task.sides.vector_stride) for term in terms]

        def add_at(at: Vector, count: Vector | None) -> None:
            total = (sums + at).load(lanes)
            for term, factor in zip(terms, factors, strict=True):
                values = task.matrix(term * task.sides.term_stride + at, lanes, count)
                total = multiply_add(values, factor, total)
            (sums + at).store(total)

        _in_vectors(task.outputs, lanes, add_at)

    for at in loop(0, task.outputs, lanes):
        (sums + at).store(constant(0, types.sums, lanes))
    apart = task.terms // _TERMS_AT_ONCE
    for term in loop(apart):
        add([term + each * apart for each in range(_TERMS_AT_ONCE)])
    for term in loop(apart * _TERMS_AT_ONCE, task.terms):
        add([term])
    _in_vectors(task.outputs, lanes, lambda at, n: task.write(at, (sums + at).load(lanes), n))


@task_kernel
def _take_dot_products(
    parameters: Pointer, buffers: Pointer, number: Vector, thread: Vector, *, types: _Types
) -> None:
    """For a matrix whose terms are consecutive."""
    task, lanes = (
        _VectorTask(parameters, buffers, number, types),
        _RUNNING_BYTES // types.sums.bytes,
    )

    def multiply(outputs: Sequence[Vector]) -> None:
        totals = [Variable(constant(0, types.sums, lanes)) for _ in outputs]

        def add_at(at: Vector, count: Vector | None) -> None:
            factors = task.vector(at, lanes, count)
            for output, total in zip(outputs, totals, strict=True):
                values = task.matrix(output * task.sides.output_stride + at, lanes, count)
                total.value = multiply_add(values, factors, total.value)

        _in_vectors(task.terms, lanes, add_at)
        for output, total in zip(outputs, totals, strict=True):
            task.write(output, fold(total.value, operator.add))

    streams = min(_DOTS_AT_ONCE, target().registers * target().vector_bytes // (2 * _RUNNING_BYTES))
    apart = task.outputs // streams
    for output in loop(apart):
        multiply([output + each * apart for each in range(streams)])
    for output in loop(apart * streams, task.outputs):
        multiply([output])
