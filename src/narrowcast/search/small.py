"""A search that takes less time than setting up a `Search` would, as one prepared job."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import F64, I64, Job, Pointer, Vector, constant, task_kernel
from narrowcast.jit.records import read
from narrowcast.search.direct import Pairs, PairTypes, VectorRows, offer_stripe, type_of
from narrowcast.search.heaps import ENTRY_WORDS, Heaps
from narrowcast.search.metrics import HAMMING, metric_named
from narrowcast.search.searcher import Neighbors
from narrowcast.search.vectors import READ_IN_PLACE, is_read_in_place
from narrowcast.tensor.calls import Argument, prepared

SmallSearch = Callable[[NDArray[Any], NDArray[Any]], Neighbors | None]
"""Takes the base and the queries. None leaves the answer, or the refusal, to a `Search`."""

# With more products than this, sharing each query's work among threads pays for a `Search`.
_MOST_PRODUCTS = 1 << 20


@prepared("base", "queries")
def prepare_small_search(base: Argument, queries: Argument, k: int, metric: str) -> SmallSearch:
    """For two NumPy arrays."""
    measure, shape = metric_named(metric), queries.form.shape
    count, width = (1, *shape) if len(shape) == 1 else (*shape, 0, 0)[:2]
    is_suited = (
        measure is not HAMMING
        and len(shape) <= 2
        and base.form.shape[1:] == (width,)
        and is_read_in_place(base.form)
        and type(k) is int
        and 1 <= k <= base.form.shape[0]
        and 0 < count * base.form.size <= _MOST_PRODUCTS
        and queries.form.dtype in READ_IN_PLACE
    )
    if not is_suited:
        return lambda base, queries: None
    rows = VectorRows(0, base.form.strides[0] // 8, *base.form.shape)
    pairs = Pairs(rows, 0, VectorRows(0, F64.bytes * width, 1, width), Heaps(0, 1, 1, k))
    types = PairTypes(measure, type_of(base.form.dtype.storage), F64)
    run = Job(_search.address(types=types), pairs, count, count * base.form.size / 16).run
    result, heaps = (*shape[:-1], k), (count, k, ENTRY_WORDS)

    def search(base: NDArray[Any], queries: NDArray[Any]) -> Neighbors | None:
        ids, distances = np.empty(result, np.int64), np.empty(result)
        has_fault = run(base, queries.astype(np.float64, "C"), np.empty(heaps), ids, distances)
        return None if has_fault else Neighbors(ids, measure.reported(distances))

    return search


@task_kernel
def _search(
    parameters: Pointer, buffers: Pointer, query: Vector, _: Vector, *, types: PairTypes
) -> Vector:
    """The record describes one query and its heap, and `buffers` says where all of them lie."""
    base, first_id, queries, heaps = read(Pairs, parameters)
    base = base._replace(first=buffers.pointer(0))
    queries = queries._replace(first=buffers.pointer(1) + query * queries.stride)
    heaps = heaps._replace(memory=buffers.pointer(2, I64) + query * heaps.k * ENTRY_WORDS)
    heap = heaps.of(0, constant(0, I64))
    heap.clear()
    has_fault = offer_stripe(Pairs(base, first_id, queries, heaps), constant(0, I64), types, 1)
    heap.drain(*(buffers.pointer(at, I64) + query * heaps.k for at in (3, 4)))
    return has_fault
