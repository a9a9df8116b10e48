"""One of Winograd's matrices applied along one axis of a tile. Vectors run along the channels.

Each matrix is a tiny kernel of its own, so that a new tile shape compiles in milliseconds and the
kernels that call them serve every shape.
"""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from narrowcast.convolution.winograd.matrices import Matrix, Transform, matrices
from narrowcast.jit import (
    F32,
    POINTER,
    U8,
    Pointer,
    Variable,
    Vector,
    constant,
    kernel,
    minimum,
    repeat,
    select,
    stack,
    target,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.memory import first_lanes
from narrowcast.jit.records import Address, Word, read, write
from narrowcast.product.epilogues import activate

# The bytes of a pixel's channels that go through both passes at once, between which a tile of
# them waits in the first cache.
BLOCK_BYTES = 256
_MOST_POSITIONS = 144

Role = Literal["input", "filter", "output"]


class Plane(NamedTuple):
    """A tile of pixels in memory. The steps are in bytes."""

    corner: Address
    row_step: Word
    column_step: Word

    def turned(self) -> "Plane":
        return Plane(self.corner, self.column_step, self.row_step)

    def moved(self, distance: Vector) -> "Plane":
        return self._replace(corner=self.corner + distance)


class OutputEpilogue(NamedTuple):
    """What the output's last pass does besides: keep some columns, add to them, and clamp."""

    columns: Word
    bias: Address
    limits: Address
    residual: Word


class _PassArguments(NamedTuple):
    source: Plane
    destination: Plane
    rows: Word
    size: Word


class Passes(NamedTuple):
    """The two passes of one role. Tiles that are one row high skip the first."""

    vertical: Address
    horizontal: Address
    is_flat: Word
    source_columns: Word

    @classmethod
    def of(cls, height: Transform, width: Transform, role: Role) -> "Passes":
        is_flat = height.products == 1
        horizontal = _pass.address(transform=width, role=role, is_last=role != "filter")
        vertical = 0 if is_flat else _pass.address(transform=height, role=role, is_last=False)
        return cls(vertical, horizontal, is_flat, len(getattr(matrices(width), role)[0]))

    def run(
        self,
        source: Plane,
        destination: Plane,
        rows: Vector,
        size: Vector,
        between: Pointer,
        last: Pointer,
    ) -> None:
        """Make `rows` rows of `destination`, for `size` bytes of channels, up to `BLOCK_BYTES`.

        For the output, `last` holds an `OutputEpilogue`. For the input it holds a vector, to which
        the squares of the results are added.
        """
        half_way = Plane(between, self.source_columns * BLOCK_BYTES, BLOCK_BYTES)
        with when(self.is_flat != 0):
            self.horizontal.call(write(_PassArguments(source, destination, rows, size)), last)
        with when(self.is_flat == 0):
            down = _PassArguments(source.turned(), half_way.turned(), self.source_columns, size)
            self.vertical.call(write(down), last)
            self.horizontal.call(write(_PassArguments(half_way, destination, rows, size)), last)


def room_between() -> Pointer:
    return stack(U8, _MOST_POSITIONS * BLOCK_BYTES)


def blocks(size: Vector) -> Iterator[tuple[Vector, Vector]]:
    """The start and size of each block of `size` bytes of channels."""
    for start in repeat(0, size, BLOCK_BYTES):
        yield start, minimum(size - start, BLOCK_BYTES)


@kernel(POINTER, POINTER, as_written=True)
def _pass(
    given: Pointer, last: Pointer, *, transform: Transform, role: Role, is_last: bool
) -> None:
    """Multiply each row of the source by the matrix."""
    call, matrix = read(_PassArguments, given), getattr(matrices(transform), role)
    vector_bytes, lanes = target().vector_bytes, target().vector_bytes // F32.bytes
    epilogue = read(OutputEpilogue, last) if is_last and role == "output" else None
    limits = [epilogue.limits.view(F32)[end] for end in range(2)] if epilogue else []
    squares = Variable(constant(0, F32, lanes))
    for row in repeat(0, call.rows):
        sources = _places(call.source, row, len(matrix[0]))
        destinations = _places(call.destination, row, len(matrix))
        for at in repeat(0, call.size, vector_bytes):
            results = _multiply(matrix, [(each + at).view(F32).load(lanes) for each in sources])
            places = [(each + at).view(F32) for each in destinations]
            if epilogue:
                bias = (epilogue.bias + at).view(F32).load(lanes)
                for column, (place, result) in enumerate(zip(places, results, strict=True)):
                    with when(epilogue.columns > column, likely=True):
                        total = Variable(result + bias)
                        with when(epilogue.residual != 0):
                            total.value += (place + (epilogue.residual >> 2)).load(lanes)
                        place.store(activate(total.value, *limits))
                continue
            for place, result in zip(places, results, strict=True):
                place.store(result)
            if is_last:
                is_channel = first_lanes((call.size - at) >> 2, lanes)
                squares.value += select(is_channel, _sum_of_squares(results), 0)
    if is_last and role == "input":
        last.view(F32).store(last.view(F32).load(lanes) + squares.value)


def _sum_of_squares(values: Sequence[Vector]) -> Vector:
    total = values[0] * values[0]
    for value in values[1:]:
        total = multiply_add(value, value, total)
    return total


def _places(plane: Plane, row: Vector, columns: int) -> list[Pointer]:
    first = plane.corner + row * plane.row_step
    return [first + column * plane.column_step for column in range(columns)]


def _multiply(matrix: Matrix, values: list[Vector]) -> list[Vector]:
    """Rows, or columns, that differ only in signs share their work."""
    columns = [list(column) for column in zip(*matrix, strict=True)]
    for first in _mirrored_pairs(columns):
        one, other = values[first : first + 2]
        values[first : first + 2] = one + other, one - other
        columns[first : first + 2] = _halves(*columns[first : first + 2])
    rows = [list(row) for row in zip(*columns, strict=True)]
    results: dict[int, Vector] = {}
    for first in _mirrored_pairs(rows):
        even, odd = _halves(*rows[first : first + 2])
        scale = next(weight for weight in odd if weight)
        if 1 not in even:  # The half that can do without a multiplication goes unscaled.
            scale = next(weight for weight in even if weight)
            parts = [_sum([weight / scale for weight in even], values), _sum(odd, values)]
            weights = [[scale, Fraction(sign)] for sign in (1, -1)]
        else:
            parts = [_sum(even, values), _sum([weight / scale for weight in odd], values)]
            weights = [[Fraction(1), sign * scale] for sign in (1, -1)]
        results[first], results[first + 1] = (_sum(each, parts) for each in weights)
    return [results[at] if at in results else _sum(row, values) for at, row in enumerate(rows)]


def _mirrored_pairs(lines: Matrix) -> list[int]:
    """Where a line and the next have the same magnitudes, and signs that agree only in part."""
    firsts: list[int] = []
    for at, (line, following) in enumerate(itertools.pairwise(lines)):
        is_mirrored = list(map(abs, line)) == list(map(abs, following))
        if is_mirrored and all(map(any, _halves(line, following))) and at - 1 not in firsts:
            firsts.append(at)
    return firsts


def _halves(line: Sequence[Fraction], other: Sequence[Fraction]) -> Matrix:
    """What two lines have in common, and what they have opposite."""
    return [[(a + sign * b) / 2 for a, b in zip(line, other, strict=True)] for sign in (1, -1)]


def _sum(weights: Sequence[Fraction], values: Sequence[Vector]) -> Vector:
    terms = [(weight, value) for weight, value in zip(weights, values, strict=True) if weight]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * float(weight)
    for weight, value in rest:
        total = total + value if weight == 1 else multiply_add(value, float(weight), total)
    return total
