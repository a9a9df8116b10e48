"""The metrics, and the float64 distance of a pair. It has the same bits on every CPU."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.errors import check_choice
from narrowcast.jit import F64, U8, U64, Pointer, Variable, Vector, constant, loop, select, when
from narrowcast.jit.arithmetic import sqrt
from narrowcast.jit.lanes import fold

# Value i is added to running sum i mod 16, whatever the width of the CPU's vectors.
_SUMS = 16
_HAMMING_BYTES = 32
PREFETCH_BYTES = 2048
# Within this range the product of two squared lengths is a normal float64.
SQUARED_LENGTHS = 2.0**-500, 2.0**500


def spans(width: Vector, lanes: int) -> Iterator[tuple[Vector, Vector | None]]:
    """In a kernel: the start of each `lanes` values of a row, and the count of a shorter last."""
    whole = width & -lanes
    for start in loop(0, whole, lanes):
        yield start, None
    with when(whole < width):
        yield whole, width - whole


@dataclass(frozen=True)
class Metric:
    """A kernel's option. Inside the search a lower distance is always nearer.

    For a screen, `factor` times the distance is half the squared gap between the two vectors,
    once they are of length 1 if `is_angular`. If `is_product` it is minus their product.
    Bits have a screen of their own, which is exact.
    """

    name: ClassVar[str]
    factor: ClassVar[float] = 1
    is_angular: ClassVar[bool] = False
    is_product: ClassVar[bool] = False

    def distances(self, row: Pointer, queries: Sequence[Pointer], width: Vector) -> list[Vector]:
        """In a kernel. A distance is not finite if one of its two vectors cannot be searched."""
        raise NotImplementedError

    def reported(self, distances: NDArray[Any]) -> NDArray[Any]:
        """From the search's own distances to the caller's, and back."""
        return 0 - distances if self.is_product else distances

    def _columns(self, rows: Sequence[Pointer], width: Vector) -> Iterator[list[Vector]]:
        for start, count in spans(width, _SUMS):
            if len(rows) == 2:  # A lone query waits for memory, and for little else.
                (rows[0].view(U8) + (start * rows[0].type.bytes + PREFETCH_BYTES)).prefetch()
            yield [(row + start).load(_SUMS, count).to(F64) for row in rows]


class _DistanceSums:
    def __init__(self, count: int, zero: Vector | None = None) -> None:
        zero = constant(0, F64, _SUMS) if zero is None else zero
        self._sums = [Variable(zero) for _ in range(count)]

    def add(self, terms: Sequence[Vector]) -> None:
        for total, term in zip(self._sums, terms, strict=True):
            total.value += term

    def totals(self) -> list[Vector]:
        return [fold(total.value, operator.add) for total in self._sums]


class SquaredL2(Metric):
    name, factor = "l2", 0.5

    def distances(self, row: Pointer, queries: Sequence[Pointer], width: Vector) -> list[Vector]:
        sums = _DistanceSums(len(queries))
        for x, *others in self._columns([row, *queries], width):
            sums.add([gap * gap for gap in (x - q for q in others)])
        return sums.totals()


class InnerProduct(Metric):
    name, is_product = "dot", True

    def distances(self, row: Pointer, queries: Sequence[Pointer], width: Vector) -> list[Vector]:
        sums = _DistanceSums(len(queries))
        for x, *others in self._columns([row, *queries], width):
            sums.add([x * q for q in others])
        return [0 - total for total in sums.totals()]


class Cosine(Metric):
    name, is_angular = "cosine", True

    def distances(self, row: Pointer, queries: Sequence[Pointer], width: Vector) -> list[Vector]:
        products, squares = _DistanceSums(len(queries)), _DistanceSums(1 + len(queries))
        for x, *others in self._columns([row, *queries], width):
            products.add([x * q for q in others])
            squares.add([each * each for each in (x, *others)])
        own, *theirs = map(in_range, squares.totals())
        pairs = zip(products.totals(), theirs, strict=True)
        return [1 - product / sqrt(own * square) for product, square in pairs]


def in_range(squared_length: Vector) -> Vector:
    """NaN for a vector whose direction cannot be computed, such as zero."""
    least, most = SQUARED_LENGTHS
    return select((squared_length > least) & (squared_length < most), squared_length, float("nan"))


class Hamming(Metric):
    """Rows are bytes."""

    name = "hamming"

    def distances(self, row: Pointer, queries: Sequence[Pointer], width: Vector) -> list[Vector]:
        sums = _DistanceSums(len(queries), constant(0, U64, _HAMMING_BYTES // U64.bytes))
        for start, count in spans(width, _HAMMING_BYTES):
            x, *others = ((each + start).load(_HAMMING_BYTES, count) for each in (row, *queries))
            sums.add([(x ^ q).view(U64).apply("ctpop") for q in others])
        return [total.view(total.type.signed).to(F64) for total in sums.totals()]


METRICS = {each.name: each for each in (SquaredL2(), InnerProduct(), Cosine(), Hamming())}
HAMMING = METRICS["hamming"]
# What ann-benchmarks calls them, in a file's attribute `distance`. It has no inner product itself.
BENCHMARK_NAMES = {"l2": "euclidean", "cosine": "angular", "dot": "dot", "hamming": "hamming"}
OWN_NAMES = {theirs: ours for ours, theirs in BENCHMARK_NAMES.items()} | {"ip": "dot"}


def metric_named(name: object) -> Metric:
    """`ip` is Faiss's word for `dot`, and the other commands take it too."""
    return METRICS[check_choice(option("metric"), "dot" if name == "ip" else name, METRICS)]
