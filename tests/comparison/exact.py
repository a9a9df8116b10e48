"""The statistics of a comparison in exact fractions."""

import math
from fractions import Fraction

import numpy as np


def fractions(array):
    array = np.asarray(array)
    is_whole = array.dtype.kind in "iub"
    return list(map(Fraction, (array if is_whole else array.astype(np.float64)).ravel().tolist()))


def to_float(value):
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def root(value):
    return to_float(Fraction(math.isqrt(int(value * 4**2400)), 2**2400))


def statistics(actual, expected):
    actual, expected = fractions(actual), fractions(expected)
    errors = [a - e for a, e in zip(actual, expected, strict=True)]
    noise, own, signal = (sum(x * x for x in side) for side in (errors, actual, expected))
    product = sum(a * e for a, e in zip(actual, expected, strict=True))
    relative = (
        to_float(abs(d / e)) if e else math.inf for d, e in zip(errors, expected, strict=True) if d
    )
    ratio = noise / signal
    return {
        "max_abs": to_float(max(map(abs, errors))),
        "max_rel": max(relative),
        "mean_error": to_float(sum(errors) / len(errors)),
        "rmse": root(noise / len(errors)),
        "rel_l2": root(ratio),
        "snr_db": 10 * (math.log10(ratio.denominator) - math.log10(ratio.numerator)),
        "cosine": root(product**2 / (own * signal)) * (1 if product > 0 else -1),
    }
