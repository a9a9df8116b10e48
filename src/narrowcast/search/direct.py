"""Exact distances, offered to the heaps: of one pair, or of every pair."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from narrowcast.jit import (
    I64,
    POINTER,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    current_target,
    kernel,
    loop,
    minimum,
    select,
    task_kernel,
    when,
)
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.jit.records import Address, Word, read
from narrowcast.search.heaps import Heaps, entry_of
from narrowcast.search.metrics import Metric

# A task's queries, and the bytes of the rows that stay in the cache while they go by.
TASK_QUERIES, _BLOCK_BYTES = 64, 128 << 10
NOT_FINITE, TOO_FAR = 1, 2
_KINDS: Any = {"f": "float", "i": "signed", "u": "unsigned"}


def type_of(dtype: Any) -> Type:
    """A kernel's type for one of NumPy's."""
    return Type(_KINDS[dtype.kind], 8 * dtype.itemsize)


class VectorRows(NamedTuple):
    """Vectors whose values are side by side."""

    first: Address
    stride: Word
    length: Word
    width: Word

    @classmethod
    def of(cls, array: NDArray[Any]) -> "VectorRows":
        return cls(array, array.strides[0], *array.shape)

    @property
    def type(self) -> Type:
        """In Python."""
        return type_of(self.first.dtype)

    def row(self, number: Vector, type: Type) -> Pointer:
        """In a kernel."""
        row: Pointer = (self.first + number * self.stride).view(type)
        return row

    def prefetch(self, number: Vector, type: Type) -> None:
        for at in loop(0, self.width * type.bytes, CACHE_LINE):
            (self.first + number * self.stride + at).prefetch()


class PairTypes(NamedTuple):
    """A kernel's option."""

    metric: Metric
    base: Type
    queries: Type


class Pairs(NamedTuple):
    """Some rows of the base, and all the queries."""

    base: VectorRows
    first_id: Word
    queries: VectorRows
    heaps: Heaps

    def types(self, metric: Metric) -> PairTypes:
        return PairTypes(metric, self.base.type, self.queries.type)


@kernel(POINTER, I64, I64, I64)
def offer_pair(
    record: Pointer, stripe: Vector, query: Vector, row: Vector, *, types: PairTypes
) -> Vector:
    """Returns the flags `NOT_FINITE` and `TOO_FAR`."""
    base, first_id, queries, heaps = read(Pairs, record)
    vectors = base.row(row, types.base), [queries.row(query, types.queries)]
    (distance,) = types.metric.distances(*vectors, base.width)
    is_taken = heaps.of(stripe, query).offer(entry_of(distance, first_id + row))
    return select(distance.is_finite(), 0, NOT_FINITE) | select(is_taken, 0, TOO_FAR)


def offer_all(pairs: Pairs, metric: Metric) -> bool:
    """Returns whether a distance is not finite."""
    base, queries = pairs.base.length, pairs.queries.length
    together = 4 if current_target().vector_bytes >= 64 else 2
    address = _offer_all.address(
        types=pairs.types(metric), together=together if queries >= together else 1
    )
    tasks = pairs.heaps.stripes * -(-queries // TASK_QUERIES)
    return bool(Job(address, pairs, tasks, base * queries * (pairs.base.width / 16 + 3)).run())


@task_kernel
def _offer_all(
    parameters: Pointer, _: Pointer, task: Vector, __: Vector, *, types: PairTypes, together: int
) -> Vector:
    return offer_stripe(read(Pairs, parameters), task, types, together)


def offer_stripe(pairs: Pairs, task: Vector, types: PairTypes, together: int) -> Vector:
    """In a kernel: one task of `offer_all`. Each row is loaded once for `together` queries."""
    base, first_id, queries, heaps = pairs
    stripe, first_query = task % heaps.stripes, task // heaps.stripes * TASK_QUERIES
    first_row, stop_row = (base.length * each // heaps.stripes for each in (stripe, stripe + 1))
    stop_query = minimum(first_query + TASK_QUERIES, queries.length)
    block_rows, has_fault = (
        constant(_BLOCK_BYTES, I64) // (base.width * types.base.bytes) + 1,
        Variable(0),
    )
    for block in loop(first_row, stop_row, block_rows):
        for query in loop(first_query, stop_query, together):
            numbers = [minimum(query + each, stop_query - 1) for each in range(together)]
            vectors = [queries.row(number, types.queries) for number in numbers]
            for row in loop(block, minimum(block + block_rows, stop_row)):
                distances = types.metric.distances(base.row(row, types.base), vectors, base.width)
                for each, distance in enumerate(distances):
                    has_fault.value |= (~distance.is_finite()).to(I64)
                    with when(query + each < stop_query, likely=True):
                        heaps.of(stripe, query + each).offer(entry_of(distance, first_id + row))
    return has_fault.value
