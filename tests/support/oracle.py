"""Rounding by looking a value up between its neighbours. Formats come from NumPy and ml_dtypes."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = [
    *("float64", "float32", "float16", "bfloat16"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
TYPES = [*FLOATS, *INTEGERS, "bool"]
DETERMINISTIC = ["nearest_even", "nearest_away", "toward_zero", "up", "down"]


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def info(name):
    return (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(numpy_type(name))


def bits_of(name):
    return 1 if name == "bool" else info(name).bits


def every_value(name):
    """All the codes of a type of at most 16 bits."""
    dtype = numpy_type(name)
    return np.arange(1 << bits_of(name), dtype=f"u{dtype.itemsize}").view(dtype)


def as_float64(x):
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


def has_infinity(name):
    return name in FLOATS and bool(np.isinf(as_float64(np.array(np.inf).astype(numpy_type(name)))))


def has_nan(name):
    return name in FLOATS and bool(np.isnan(as_float64(np.array(np.nan).astype(numpy_type(name)))))


@functools.cache
def ladder(name):
    """A narrow float's sizes in order, and then the next that it would have with more range."""
    values = as_float64(every_value(name))
    sizes = np.unique(abs(values[np.isfinite(values)]))
    return np.append(sizes, sizes[-1] + _last_place(sizes[-1], name))


def _last_place(size, name):
    return 2.0 ** (math.floor(math.log2(size)) - info(name).nmant)


def _neighbours(size, name):
    """The values at or below and above each size, and whether the lower is the even one."""
    if name in INTEGERS:
        return np.floor(size), np.floor(size) + 1, np.floor(size) % 2 == 0
    if name == "float32":
        nearest = np.minimum(size, info(name).max).astype(np.float32)
        lower = np.where(nearest > size, np.nextafter(nearest, np.float32(0)), nearest)
        upper = np.minimum(as_float64(np.nextafter(lower, np.float32(np.inf))), 2.0**128)
        return as_float64(lower), upper, lower.view(np.uint32) % 2 == 0
    rungs = ladder(name)
    below = np.clip(np.searchsorted(rungs, size, side="right") - 1, 0, len(rungs) - 2)
    return rungs[below], rungs[below + 1], (below % 2 == 0) & (name != "float8_e8m0fnu")


@np.errstate(all="ignore")
def rounded(values, name, rounding):
    """float64 values rounded into a type as if its range had no upper end."""
    if name == "float64":
        return values
    size = abs(values)
    lower, upper, is_even = _neighbours(size, name)
    middle = (upper - lower) / 2
    goes_up = {
        "nearest_even": (size - lower > middle) | ((size - lower == middle) & ~is_even),
        "nearest_away": size - lower >= middle,
        "toward_zero": False,
        "up": values > 0,
        "down": values < 0,
    }[rounding]
    result = np.where((goes_up & (size > lower)) | (size >= upper), upper, lower)
    return np.where(np.isfinite(values), np.copysign(result, values), values)


@np.errstate(all="ignore")
def cast(values, name, rounding="nearest_even", overflow="auto"):
    """What `narrowcast.cast` should give for float64 values. NaN gives 0 where a type has none."""
    if name == "bool":
        return values != 0
    result, limits = rounded(values, name, rounding), info(name)
    if name in INTEGERS:
        inside = (result >= limits.min) & (result < float(limits.max + 1))
        wide = np.where(inside, result, 0).astype(np.int64 if limits.min else np.uint64)
        wide[result < limits.min], wide[result >= float(limits.max + 1)] = limits.min, limits.max
        return wide.astype(numpy_type(name))

    top = beyond = float(limits.max)
    if has_infinity(name) and overflow != "saturate":
        beyond = np.inf
    elif has_nan(name) and overflow == "nonfinite":
        beyond = np.nan
    shrinks = {"toward_zero": True, "up": values < 0, "down": values > 0}.get(rounding, False)
    too_large = np.copysign(np.where(shrinks & np.isfinite(values), top, beyond), values)
    result = np.where(abs(result) > top, too_large, result)
    if name == "float8_e8m0fnu":
        result[values <= 0] = np.nan if overflow == "nonfinite" else 2.0**-127
    if not has_nan(name):
        result[np.isnan(values)] = 0
    return result.astype(numpy_type(name))


def round_fraction(value, name, rounding="nearest_even"):
    """One exact number rounded into a float type with no upper end, as a `Fraction`."""
    value = Fraction(value)
    if value == 0:
        return value
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > abs(value)
    place = Fraction(2) ** (max(exponent, info(name).minexp) - info(name).nmant)
    to_whole = {
        "nearest_even": round,
        "nearest_away": lambda steps: math.trunc(steps + Fraction(1 if steps > 0 else -1, 2)),
        "toward_zero": math.trunc,
        "up": math.ceil,
        "down": math.floor,
    }[rounding]
    return to_whole(value / place) * place


def differs(actual, expected):
    """Where two arrays of one type hold different bits. Any NaN matches any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    codes = f"u{actual.itemsize}"
    both_nan = np.isnan(as_float64(actual)) & np.isnan(as_float64(expected))
    return (actual.view(codes) != expected.view(codes)) & ~both_nan


def assert_same(actual, expected, inputs=None, context=""):
    wrong = differs(np.asarray(actual), np.asarray(expected))
    given = "" if inputs is None else f" from {inputs[wrong][:4]}"
    assert not wrong.any(), (
        f"{context}: {wrong.sum()} differ: {actual[wrong][:4]}, not {expected[wrong][:4]}{given}"
    )
