"""Dask arrays. Each block is a chunk of one plan, so no result depends on how they are cut."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np

from narrowcast.advice import option
from narrowcast.casting import Cast
from narrowcast.comparison import (
    Comparison,
    Tolerance,
    as_sides,
    check_same_shape,
    compare_and_explain,
)
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.sampling import Filler
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.inputs import check_broadcast, is_dask

# Results are merged this many at a time, so that no worker has to hold them all.
MERGED_AT_ONCE = 32


def cast(x: Any, job: Cast, out: Any = None) -> Any:
    """A lazy array with the chunks of `x`. A value is refused when its block is computed."""
    if out is not None:
        raise Error(
            f"A Dask array is cast lazily: leave out {option('out')}. Call .store on the result."
        )
    as_operand(x._meta)
    factors = {"bias": job.side_inputs.bias, "scale": job.side_inputs.scale}
    factors = {name: each for name, each in factors.items() if each and each.shape}
    meta = _meta(job.dtype, x.ndim)
    if not (factors or job.side_inputs.key or _has_known_sizes(x)):
        return x.map_blocks(job, meta=meta, dtype=meta.dtype)
    check_known_sizes("x", x)
    for name, factor in factors.items():
        assert factor is not None
        check_broadcast(name, factor.shape, x.shape)
    return x.map_blocks(_cast_block, job=job, meta=meta, dtype=meta.dtype)


def _cast_block(block: Any, job: Cast, block_info: Any = None) -> Any:
    return job(block, _chunk_of(block_info))


def random(form: Form, filler: Filler, chunks: Any) -> Any:
    """A lazy array with `chunks`, given in any way that Dask takes."""
    if filler.is_sequential:
        raise Error(f"A function gives its values in order, so leave out {option('chunks')}.")
    filler.check(form)
    meta = _meta(form.dtype, len(form.shape))
    try:
        sizes = da.core.normalize_chunks(chunks, form.shape, dtype=meta.dtype)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise Error(
            f"{option('chunks', chunks)} does not cut the shape {form.shape}: {error}"
        ) from None
    if any(size < 0 for axis in sizes for size in axis):
        raise Error(f"{option('chunks', chunks)} must not be negative, except -1 for a whole axis.")
    make = functools.partial(_random_block, filler, form.dtype)
    return da.map_blocks(make, chunks=sizes, meta=meta, dtype=meta.dtype, token="random")


def _random_block(filler: Filler, dtype: DType, block_info: Any = None) -> Any:
    chunk = _chunk_of(block_info)
    result = np.empty(chunk.shape, dtype.numpy)
    filler.run(Operand.of(result), chunk)
    return result


def compare(actual: Any, expected: Any, tolerance: Tolerance) -> Comparison:
    """Compare at once, block by block. One of the two may be in memory."""
    given = {"actual": actual, "expected": expected}
    lazy = {name: each for name, each in given.items() if is_dask(each)}
    for name, each in lazy.items():
        check_known_sizes(name, each)
    operands = as_sides(*(each._meta if name in lazy else each for name, each in given.items()))
    sides = [lazy.get(name, operand) for name, operand in zip(given, operands, strict=True)]
    check_same_shape(*(side.shape for side in sides))

    leader = next(iter(lazy.values()))
    chunks = list(_chunks_of(leader))
    blocks = zip(chunks, *(_blocks(side, leader, chunks) for side in sides), strict=True)
    # Dask would take the fields of a named tuple apart, so those go into the function.
    parts = [
        dask.delayed(functools.partial(_compare_blocks, tolerance, chunk))(first, second)
        for chunk, first, second in blocks
    ]
    while len(parts) > 1:
        groups = (parts[at : at + MERGED_AT_ONCE] for at in range(0, len(parts), MERGED_AT_ONCE))
        parts = [dask.delayed(functools.reduce)(operator.add, group) for group in groups]
    comparison: Comparison = parts[0].compute()
    return comparison


def _compare_blocks(tolerance: Tolerance, chunk: Chunk, actual: Any, expected: Any) -> Comparison:
    return compare_and_explain(*as_sides(actual, expected), tolerance, chunk)


def _blocks(side: Any, leader: Any, chunks: list[Chunk]) -> Any:
    if isinstance(side, Operand):
        return [Tensor(view(side, chunk.ranges)) for chunk in chunks]
    return side.rechunk(leader.chunks).to_delayed().flat


def _chunks_of(array: Any) -> Iterator[Chunk]:
    for slices in da.core.slices_from_chunks(array.chunks):
        yield _chunk_between(array.shape, [(each.start, each.stop) for each in slices])


def _chunk_of(block_info: Any) -> Chunk:
    return _chunk_between(block_info[None]["shape"], block_info[None]["array-location"])


def _chunk_between(whole: Shape, ends: list[tuple[int, int]]) -> Chunk:
    origin, shape = (int(start) for start, _ in ends), (int(stop - start) for start, stop in ends)
    return Chunk(tuple(map(int, whole)), tuple(origin), tuple(shape))


def _meta(dtype: DType, ndim: int) -> Any:
    return np.empty((0,) * ndim, dtype.numpy)


def _has_known_sizes(array: Any) -> bool:
    return not any(map(math.isnan, array.shape))


def check_known_sizes(name: str, array: Any) -> None:
    if not _has_known_sizes(array):
        raise Error(
            f"This needs each element's index, but the Dask array {name} has the shape "
            f"{array.shape}. Call its .compute_chunk_sizes() first."
        )
