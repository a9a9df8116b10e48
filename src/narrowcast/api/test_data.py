"""`random`, `fill`, `compare` and `assert_close`."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from narrowcast import comparison
from narrowcast.api.shortcuts import buffers_of
from narrowcast.codec.philox import Seed, seed_key
from narrowcast.codec.rounding import Rounding
from narrowcast.comparison import Comparison, Tolerance
from narrowcast.comparison.comparing import plan_comparison
from narrowcast.layout import ShapeLike
from narrowcast.operand.form import Form
from narrowcast.sampling import Distribution, DistributionLike, Filler
from narrowcast.sampling.filling import array_form
from narrowcast.tensor import as_destination, as_operand
from narrowcast.tensor.inputs import is_dask
from narrowcast.tensor.pytorch import is_torch, mark_written
from narrowcast.tensor.shortcuts import Shortcut, Shortcuts, signature, spell

_randoms: Shortcuts[Any] = Shortcuts()
_fills: Shortcuts[Any] = Shortcuts()
_comparisons: Shortcuts[Comparison] = Shortcuts()


def random(
    shape: ShapeLike,
    dtype: object = "float32",
    dist: DistributionLike | None = None,
    *,
    seed: Seed = None,
    rounding: Rounding = "nearest_even",
    chunks: Any = None,
) -> Any:
    """A new NumPy array, filled as by `fill`. With `chunks`, the same values in a Dask array.

    >>> from narrowcast import Integers
    >>> random(6, "uint8", Integers(0, 10), seed=1)
    array([8, 8, 5, 7, 6, 8], dtype=uint8)
    """
    key: tuple[Any, ...] = shape, dtype, _identity(dist), rounding
    shortcut = _randoms.find(key) if chunks is None else None
    if shortcut and (result := shortcut(None, seed)) is not None:
        return result

    filler, form = Filler(dist, seed=seed, rounding=rounding), array_form(shape, dtype)
    if chunks is not None:
        from narrowcast.files.messages import import_extra

        import_extra("dask.array", "dask")
        from narrowcast.drivers import dask_arrays

        return dask_arrays.random(form, filler, chunks)
    result = filler.new_array(form)
    if filler.is_repeatable and type(shape) in (int, tuple):
        _randoms.offer(key, lambda: _random_shortcut(filler, form))
    return result


def fill(
    target: Any,
    dist: DistributionLike | None = None,
    *,
    seed: Seed = None,
    rounding: Rounding = "nearest_even",
) -> Any:
    """Fill an array or a `Tensor` in place with real values, rounded and saturated, and return it.

    `dist` is a distribution, or a function that returns the next number. The default is
    `Uniform()` for floats, and every code alike for integers. An element depends only on the seed,
    the distribution, the type and its row-major index.

    >>> from narrowcast import Ramp
    >>> fill(np.zeros(4, np.int8), Ramp(125))
    array([125, 126, 127, 127], dtype=int8)
    """
    key = signature(target), _identity(dist), rounding
    if (shortcut := _fills.find(key)) and shortcut(target, seed):
        return target

    filler, operand = Filler(dist, seed=seed, rounding=rounding), as_destination(target, "target")
    filler.run(operand)
    if filler.is_repeatable and (is_torch(target) or isinstance(target, np.ndarray)):
        _fills.offer(key, lambda: _fill_shortcut(filler, target))
    return target


def compare(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
) -> Comparison:
    """Say how two arrays of one shape, and any two types, differ. Either may be a Dask array.

    An element passes when |actual - expected| <= atol + rtol * |expected|, or when the two are at
    most `ulps` apart. Given none of these, they may differ by one rounding to nearest.

    >>> found = compare(np.uint8([10, 10]), np.uint8([9, 14]), atol=1)
    >>> found.ok, found.max_abs, found.worst_index
    (False, 4, (1,))
    """
    numbers = "" if rtol is atol is ulps is None else spell(rtol, atol, ulps)
    key = signature(actual), signature(expected), numbers
    if (shortcut := _comparisons.find(key)) and (found := shortcut(actual, expected)) is not None:
        return found

    tolerance = Tolerance.checked(rtol, atol, ulps)
    if is_dask(actual) or is_dask(expected):
        from narrowcast.drivers import dask_arrays

        return dask_arrays.compare(actual, expected, tolerance)
    found = comparison.compare_operands(*comparison.as_sides(actual, expected), tolerance)
    _comparisons.offer(key, lambda: _compare_shortcut(actual, expected, tolerance))
    return found


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
) -> None:
    """Raise `AssertionError`, with the report of `compare`, unless every element passes."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    if not (found := compare(actual, expected, rtol=rtol, atol=atol, ulps=ulps)):
        raise AssertionError(str(found))


def _identity(dist: object) -> Hashable:
    return dist.identity if isinstance(dist, Distribution) else () if dist is None else None


def _random_shortcut(filler: Filler, form: Form) -> Shortcut[Any]:
    run, shape, dtype = filler.plan(form).run, form.shape, form.dtype.numpy

    def again(_: None, seed: Seed) -> Any:
        result = np.empty(shape, dtype)
        return result if run((result,), 0, seed_key(seed)) else None

    return again


def _fill_shortcut(filler: Filler, first: Any) -> Shortcut[bool]:
    run, buffers = filler.plan(as_operand(first).form).run, buffers_of(first)

    def again(target: Any, seed: Seed) -> bool:
        if is_torch(target):
            mark_written(target)
        elif not target.flags.writeable:
            return False
        return run(buffers(target), 0, seed_key(seed))

    return again


def _compare_shortcut(first: Any, second: Any, tolerance: Tolerance) -> Shortcut[Comparison] | None:
    forms = as_operand(first).form, as_operand(second).form
    if forms[0].scaling and forms[1].scaling:
        return None  # Their scales may have to be brought to one grid.
    run = plan_comparison(*forms, forms[0].shape, tolerance).run
    read, read_other = buffers_of(first), buffers_of(second)
    return lambda actual, expected: run((*read(actual), *read_other(expected)), 0)
