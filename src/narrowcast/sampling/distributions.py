"""What a caller can ask for. Each is a frozen record that checks its own arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from narrowcast.dtypes import INT64, UINT64
from narrowcast.errors import Error
from narrowcast.tensor import as_operand
from narrowcast.tensor.inputs import as_number
from narrowcast.walk.transfer import real_values


class Distribution:
    """Two are equal if they give the same bits, so 0 differs from 0.0, and that from -0.0."""

    @functools.cached_property
    def identity(self) -> Hashable:
        return f"{type(self).__name__}{tuple(vars(self).values())}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def _read(self, read: Callable[[str, Any], object], *fields: str) -> None:
        """Replace each field with its checked value."""
        for field in fields:
            what = f"{type(self).__name__}'s {field}"
            object.__setattr__(self, field, read(what, getattr(self, field)))

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise Error(f"{type(self).__name__} needs {rule}, but is {self}.")


DistributionLike = Distribution | Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Uniform(Distribution):
    """Values spread evenly over [low, high), which stay in that range after rounding.

    An integer type without scales gets each of its integers in that range equally often.
    """

    low: float = 0
    high: float = 1

    def __post_init__(self) -> None:
        self._read(_finite, "low", "high")
        self._require(self.low < self.high, "low < high")


@dataclass(frozen=True, eq=False)
class Normal(Distribution):
    """Normally distributed values, which reach 6.6 deviations in float32 and 8.5 in float64."""

    mean: float = 0
    std: float = 1

    def __post_init__(self) -> None:
        self._read(_finite, "mean", "std")
        self._require(self.std >= 0, "std >= 0")


@dataclass(frozen=True, eq=False)
class Integers(Distribution):
    """Each integer in [low, high) equally often. It is exact to 64 bits, and has no bias."""

    low: int
    high: int

    def __post_init__(self) -> None:
        self._read(_whole, "low", "high")
        self._require(self.low < self.high, "low < high, since high is left out")
        self._require(fits_64_bits(self.low, self.high - 1), "a range within int64 or uint64")


@dataclass(frozen=True, eq=False)
class Bernoulli(Distribution):
    """1 with the probability `p`, and otherwise 0."""

    p: float

    def __post_init__(self) -> None:
        self._read(_probability, "p")


@dataclass(frozen=True, eq=False)
class Constant(Distribution):
    """The value `v` in every element."""

    v: float

    def __post_init__(self) -> None:
        self._read(as_number, "v")


@dataclass(frozen=True, eq=False)
class Ramp(Distribution):
    """start + step * the row-major index: exact if both are integers, and else in float64."""

    start: float = 0
    step: float = 1

    def __post_init__(self) -> None:
        self._read(_finite, "start", "step")


@dataclass(frozen=True, eq=False)
class Cycle(Distribution):
    """`values` over and over, in row-major order."""

    values: Any

    def __post_init__(self) -> None:
        self._read(_table, "values")
        self._require(self.values.size > 0, "at least one value")

    @functools.cached_property
    def identity(self) -> Hashable:
        return self.values.dtype.name, self.values.tobytes()


@dataclass(frozen=True, eq=False)
class Distinct(Distribution):
    """The type's finite values in a random order, none of them twice."""


@dataclass(frozen=True, eq=False)
class AllCodes(Distribution):
    """Every finite code of the type, in a random order, and then again in another order."""


@dataclass(frozen=True, eq=False)
class Sparse(Distribution):
    """What `dist` gives, with the probability `density`, and otherwise zero."""

    dist: DistributionLike
    density: float

    def __post_init__(self) -> None:
        self._read(as_distribution, "dist")
        self._read(_probability, "density")

    @functools.cached_property
    def identity(self) -> Hashable:
        return "Sparse", self.dist, self.density


@dataclass(frozen=True, eq=False)
class NonZero(Distribution):
    """`dist`, drawn again wherever the stored value would be zero.

    A ramp, a cycle or a function moves on to a later value. It is refused if a trial of the first
    64 elements finds nearly all zeros, or on reaching 65,536 zeros in a row.
    """

    dist: DistributionLike

    def __post_init__(self) -> None:
        self._read(as_distribution, "dist")

    @functools.cached_property
    def identity(self) -> Hashable:
        return "NonZero", self.dist


def as_distribution(what: str, dist: object) -> DistributionLike:
    if isinstance(dist, type) and issubclass(dist, Distribution):
        raise Error(f"{what} is the class {dist.__name__}. Call it, as in {dist.__name__}(...).")
    if not isinstance(dist, Distribution) and not callable(dist):
        raise Error(
            f"{what} must be a distribution, such as Normal() or Constant(1), or a function that "
            f"returns the next number, but is {dist!r:.80}."
        )
    return dist


def fits_64_bits(low: int, high: int) -> bool:
    return any(dtype.min <= low and high <= dtype.max for dtype in (INT64, UINT64))


def _finite(what: str, given: Any) -> float:
    if not math.isfinite(number := as_number(what, given)):
        raise Error(f"{what} must be finite, but is {given!r}.")
    return number


def _whole(what: str, given: Any) -> int:
    if (number := _finite(what, given)) % 1:
        raise Error(f"{what} must be a whole number, but is {given!r}. For fractions use Uniform.")
    return int(number)


def _probability(what: str, given: Any) -> float:
    if not 0 <= (number := as_number(what, given)) <= 1:
        raise Error(f"{what} must be from 0 to 1, but is {given!r}.")
    return float(number)


def _table(what: str, given: Any) -> NDArray[Any]:
    """A private, flat copy in one of the three 64-bit types."""
    is_array = hasattr(given, "shape") or not isinstance(given, Iterable)
    if not is_array and not isinstance(given, bytes | bytearray):
        numbers = (as_number(f"Each of {what}", item) for item in given)
        given = [float(n) if n == UINT64.max + 1 else n for n in numbers]
    values = real_values(as_operand(given, what, allows_grad=True))
    kind = values.dtype.kind if values.dtype.kind in "fu" else "i"
    table = values.astype(f"{kind}8", order="C").reshape(-1)
    table.flags.writeable = False
    return table
