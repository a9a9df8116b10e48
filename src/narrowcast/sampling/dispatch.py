"""From a distribution and a destination's format to a sampler and its numbers, or to a refusal."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import float_format
from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.jit import F64, I16, I32, I64, U64, Type
from narrowcast.jit.records import as_word
from narrowcast.operand.form import Form, grid_shape
from narrowcast.sampling import distributions as dists, samplers
from narrowcast.sampling.distributions import DistributionLike
from narrowcast.sampling.fill_kernel import WIDEST, FillParameters, Steps
from narrowcast.walk.tile import work_type

# So many that an element with one chance in a thousand is never left without a value.
MOST_ATTEMPTS = 1 << 16
# With parameters in this range float32 arithmetic neither overflows nor underflows.
_MODERATE = (2.0**-100, 2.0**100)
_TABLE_TYPES = {"f": F64, "i": I64, "u": U64}


class Mixture(NamedTuple):
    """A distribution with its `Sparse` and `NonZero` wrappers, however nested, flattened."""

    base: DistributionLike | None
    is_nonzero: bool = False
    density: float = 1.0

    @classmethod
    def of(cls, dist: DistributionLike | None) -> "Mixture":
        if not isinstance(dist, dists.Sparse | dists.NonZero):
            return cls(dist)
        inner = cls.of(dist.dist)
        if isinstance(dist, dists.Sparse):
            return inner._replace(density=inner.density * dist.density)
        if not inner.density:
            raise Error(f"{dist} asks for values that are not zero from nothing but zeros.")
        return cls(inner.base, is_nonzero=True)


class _Choice(NamedTuple):
    sampler: samplers.Sampler
    parameters: Sequence[float] = ()
    bounds: tuple[float, float] | None = None
    table: NDArray[Any] | None = None
    has_infinity: bool = False


def choose_steps(
    mixture: Mixture, form: Form, size: int, rounding: Rounding, origin: int
) -> tuple[Steps, FillParameters]:
    """How to fill `size` elements in the format of `form`. A `Cycle` starts at `origin`."""
    if mixture.density < 1 and not form.dtype.has_zero:
        raise Error(f"Sparse needs a type that has a zero, but {form.dtype} has none.")
    choice = _choose(mixture, form, size, origin)
    steps = Steps(
        choice.sampler,
        "nearest_even" if choice.sampler.gives_codes else rounding,
        is_bounded=choice.bounds is not None,
        is_nonzero=mixture.is_nonzero,
        is_sparse=mixture.density < 1,
        keeps_infinity=choice.has_infinity and form.dtype.has_infinity,
    )
    least, greatest = choice.bounds or (0, 0)
    numbers, table = tuple(map(as_word, [*choice.parameters, 0, 0, 0, 0][:4])), choice.table
    if table is not None:  # A vector that starts near the end reads on into the next period.
        table = np.concatenate([table, np.resize(table[:WIDEST], WIDEST)])
    density, address = samplers.threshold(mixture.density), 0 if table is None else table
    return steps, FillParameters(MOST_ATTEMPTS, density, least, greatest, numbers, address)


def _choose(mixture: Mixture, form: Form, size: int, origin: int) -> _Choice:
    match dist := mixture.base:
        case None if not form.dtype.is_float:
            return _Choice(samplers.AnyCodeSampler(form.dtype))
        case None:
            return _uniform(dists.Uniform(), form)
        case dists.Uniform():
            return _uniform(dist, form)
        case dists.Normal(mean, std):
            return _Choice(samplers.NormalSampler(_work(form, mean, std)), (mean * 1.0, std * 1.0))
        case dists.Integers(low, high):
            return _integers(low, high - 1)
        case dists.Bernoulli(p):
            p = math.ceil(p) if mixture.is_nonzero else p
            return _Choice(samplers.BernoulliSampler(), [samplers.threshold(p)])
        case dists.Constant(value):
            return _cycle(dists.Cycle([value]).values, form.dtype, origin)
        case dists.Cycle(values):
            return _cycle(values, form.dtype, origin)
        case dists.Ramp():
            return _ramp(dist, size + MOST_ATTEMPTS * mixture.is_nonzero)
        case dists.Distinct():
            return _distinct(form, size, mixture.is_nonzero)
        case dists.AllCodes():
            return _Choice(samplers.ShuffleSampler(form.dtype, is_distinct=False))
    raise Error(f"{dist!r} is not one of narrowcast's distributions.")


def _work(form: Form, *parameters: float) -> Type:
    is_moderate = all(_MODERATE[0] <= abs(p) <= _MODERATE[1] for p in parameters if p)
    return work_type(*(part.dtype for part in form.parts)) if is_moderate else F64


def _uniform(dist: dists.Uniform, form: Form) -> _Choice:
    low, high, dtype = dist.low, dist.high, form.dtype
    if not form.scaling and dtype.kind in ("int", "bool"):
        least, greatest = max(math.ceil(low), dtype.min), min(math.ceil(high) - 1, dtype.max)
        _check_some_value(dist, dtype, least, greatest)
        return _integers(int(least), int(greatest))
    work = _work(form, low, high)
    middle, radius = low / 2 + high / 2, high / 2 - low / 2
    # A value within the range of those that the type has stays there, however it is rounded.
    is_plain = dtype.is_float and not form.scaling
    ends = _ends(dist, dtype if is_plain else float_format(work))
    bounds = None if is_plain else _ends(dist, FLOAT64)
    return _Choice(samplers.UniformSampler(work), (middle, radius, *ends), bounds)


def _ends(dist: dists.Uniform, dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a float type in [low, high)."""
    low, high = float(dist.low), float(dist.high)
    low = low if low >= dist.low else math.nextafter(low, math.inf)
    high = high if high < dist.high else math.nextafter(high, -math.inf)
    least, greatest = _snap(low, dtype, math.ceil), _snap(high, dtype, math.floor)
    _check_some_value(dist, dtype, least, greatest)
    return least, greatest


def _snap(value: float, dtype: DType, to_whole: Callable[[float], int]) -> float:
    value = min(max(value, dtype.min), dtype.max)
    exponent = max(math.frexp(value)[1] - 1, dtype.min_exponent) - dtype.mantissa_bits
    places = math.ldexp(value, -exponent) or value  # What underflows is still not zero.
    return math.ldexp(to_whole(places), exponent)


def _check_some_value(dist: dists.Uniform, dtype: DType, least: float, greatest: float) -> None:
    if not dist.low <= least <= greatest < dist.high:
        raise Error(
            f"{dist} stays in [{dist.low}, {dist.high}), but {dtype} has no value there. "
            "Widen the range or the type."
        )


def _integers(least: int, greatest: int) -> _Choice:
    count, result = greatest - least + 1, _integer_lanes(least, greatest)
    if count == 1:
        return _Choice(samplers.ConstantSampler(result), [least])
    width = 32 if count <= 2**32 else 64
    spare = 2**width % count
    return _Choice(samplers.IntegerSampler(result, width, not spare), (least, count - 1, spare))


def _integer_lanes(least: int, greatest: int) -> Type:
    reach = max(-least, greatest + 1)
    return next((lanes for lanes in (I16, I32, I64) if reach <= 1 << (lanes.bits - 1)), U64)


def _ramp(dist: dists.Ramp, count: int) -> _Choice:
    start, step = dist.start, dist.step
    if not (isinstance(start, int) and isinstance(step, int)):
        return _Choice(samplers.RampSampler(F64), (float(start), float(step)))
    least, greatest = sorted([start, start + step * max(count - 1, 0)])
    if not dists.fits_64_bits(least, greatest):
        raise Error(
            f"{dist} counts exactly in 64 bits, but would run from {least} to {greatest}. "
            "Give it a float, and it counts in float64."
        )
    return _Choice(samplers.RampSampler(_integer_lanes(least, greatest)), (start, step))


def _cycle(values: NDArray[Any], dtype: DType, origin: int) -> _Choice:
    work, has_infinity = _TABLE_TYPES[values.dtype.kind], bool(np.isinf(values).any())
    if not dtype.has_nan and dtype.kind != "bool" and (is_nan := np.isnan(values)).any():
        index = origin + int(is_nan.argmax())
        raise Error(f"{dtype} has no NaN, but the value for element {index:,} is NaN.")
    if len(values) == 1:
        return _Choice(samplers.ConstantSampler(work), values.tolist(), None, None, has_infinity)
    return _Choice(samplers.TableSampler(work), (len(values), origin), None, values, has_infinity)


def _distinct(form: Form, size: int, is_nonzero: bool) -> _Choice:
    if form.scaling and math.prod(grid_shape(form.shape, form.scaling.block)) > 1:
        raise Error(
            "Distinct takes a tensor with one scale at most, since different codes under "
            "different scales can stand for the same value."
        )
    sampler = samplers.ShuffleSampler(form.dtype, is_distinct=True)
    available = sampler.count - (is_nonzero and form.dtype.has_zero)
    if size > available:
        raise Error(
            f"Distinct needs {size:,} different values, but {form.dtype} has only {available:,}"
            f"{' that are not zero' * is_nonzero}. Use a wider type or a smaller shape."
        )
    return _Choice(sampler)
