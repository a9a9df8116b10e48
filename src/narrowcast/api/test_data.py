"""`random`, `fill`, `compare` and `assert_close`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast import comparison
from narrowcast.codec.philox import Seed, seed_key
from narrowcast.codec.rounding import Rounding
from narrowcast.comparison import Comparison, Tolerance
from narrowcast.comparison.comparing import atol_array, plan_comparison, with_worst_codes
from narrowcast.comparison.verdict import plan_verdict
from narrowcast.errors import Error
from narrowcast.layout import ShapeLike
from narrowcast.operand.chunk import Chunk
from narrowcast.sampling import DistributionLike, Filler
from narrowcast.sampling.filling import array_form
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument, admit, admit_output, prepared, single_use
from narrowcast.tensor.inputs import is_dask, is_untyped
from narrowcast.tensor.outputs import array_allocator
from narrowcast.tensor.pytorch import is_torch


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
    if chunks is None:
        return _prepare_random(shape, dtype, dist, rounding)(seed)
    from narrowcast.files.messages import import_extra

    import_extra("dask.array", "dask")
    from narrowcast.drivers import dask_arrays

    filler = Filler(dist, seed=seed, rounding=rounding)
    return dask_arrays.random(array_form(shape, dtype), filler, chunks)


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
    signature, destination = admit_output(target, "target")
    _prepare_fill(signature, dist, rounding)(destination, seed)
    return target


def compare(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: Any = None,
    ulps: float | None = None,
) -> Comparison:
    """Say how two arrays of one shape, and any two types, differ. Either may be a Dask array.

    An element passes when |actual - expected| <= atol + rtol * |expected|, or when the two are at
    most `ulps` apart. Given none of these, they may differ by one rounding to nearest.
    `atol` may be an array with a limit for each element, such as `allowed_error` gives.

    >>> found = compare(np.uint8([10, 10]), np.uint8([9, 14]), atol=1)
    >>> found.ok, found.max_abs, found.worst_index
    (False, 4, (1,))
    """
    if atol is not None and type(atol) is not float and _is_array(atol):
        return _compare_within(actual, expected, rtol, atol, ulps)
    if type(actual) is not np.ndarray or type(expected) is not np.ndarray:
        if is_dask(actual) or is_dask(expected):
            from narrowcast.drivers import dask_arrays

            return dask_arrays.compare(actual, expected, Tolerance.checked(rtol, atol, ulps))
        if is_untyped(actual) or is_untyped(expected):
            actual, expected = map(Tensor, comparison.as_sides(actual, expected))
    first, actual = admit(actual, "actual", True)
    second, expected = admit(expected, "expected", True)
    return _prepare_compare(first, second, rtol, atol, ulps)(actual, expected)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: Any = None,
    ulps: float | None = None,
    msg: object = None,
) -> None:
    """Raise `AssertionError`, with `msg` and the report of `compare`, unless all elements pass.

    As in PyTorch, a function as `msg` is given the report, and returns the whole message.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    if _is_seen_to_pass(actual, expected, rtol, atol, ulps):
        return
    if not (found := compare(actual, expected, rtol=rtol, atol=atol, ulps=ulps)):
        if callable(msg):
            raise AssertionError(msg(str(found)))
        raise AssertionError(str(found) if msg is None else f"{msg}\n{found}")


def _is_seen_to_pass(actual: Any, expected: Any, rtol: Any, atol: Any, ulps: Any) -> bool:
    """The verdict alone, for arrays in memory under plain limits. False leaves it to `compare`."""
    for side in (actual, expected):
        if not (type(side) is np.ndarray or type(side) is Tensor or is_torch(side)):
            return False
    if atol is not None and type(atol) is not float and _is_array(atol):
        return False
    first, actual = admit(actual, "actual", True)
    second, expected = admit(expected, "expected", True)
    return _prepare_verdict(first, second, rtol, atol, ulps)(actual, expected)


def _is_array(atol: Any) -> bool:
    return type(atol) is not int and (type(atol) is list or len(getattr(atol, "shape", ())) > 0)


def _compare_within(actual: Any, expected: Any, rtol: Any, atol: Any, ulps: Any) -> Comparison:
    if any(map(is_dask, (actual, expected, atol))):
        raise Error("With an array as atol, all three must be in memory. Compute the Dask arrays.")
    tolerance = Tolerance.checked(rtol, 0, ulps)._replace(has_atol_array=True)
    first, second = comparison.as_sides(actual, expected)
    limits = atol_array(atol, second.shape)
    return comparison.compare_and_explain(first, second, tolerance, atol=limits)


@prepared()
def _prepare_random(
    shape: ShapeLike, dtype: object, dist: DistributionLike | None, rounding: Rounding
) -> Callable[[Seed], Any]:
    filler, form = Filler(dist, seed=0, rounding=rounding), array_form(shape, dtype)

    def in_general(seed: Seed) -> Any:
        return Filler(dist, seed=seed, rounding=rounding).new_array(form)

    if not filler.is_repeatable:
        return single_use(in_general)
    form.check_size()
    run, new = filler.plan(form).run, array_allocator(form)
    return lambda seed: result if run((result := new(),), 0, seed_key(seed)) else in_general(seed)


@prepared("target")
def _prepare_fill(
    target: Argument, dist: DistributionLike | None, rounding: Rounding
) -> Callable[[Any, Seed], None]:
    filler = Filler(dist, seed=0, rounding=rounding)

    def in_general(destination: Any, seed: Seed) -> None:
        Filler(dist, seed=seed, rounding=rounding).run(as_operand(destination))

    if not filler.is_repeatable:
        return single_use(in_general)
    if target.form.scaling:
        return in_general  # Whether the distribution can be met depends on the scales' values.
    run, write = filler.plan(target.form).run, target.buffers
    return lambda x, seed: None if run(write(x), 0, seed_key(seed)) else in_general(x, seed)


@prepared("actual", "expected")
def _prepare_verdict(
    actual: Argument, expected: Argument, *limits: float | None
) -> Callable[[Any, Any], bool]:
    tolerance = Tolerance.checked(*limits)
    comparison.check_same_shape(actual.form.shape, expected.form.shape)
    if actual.form.scaling and expected.form.scaling:
        return lambda a, b: False
    passes = plan_verdict(actual.form, expected.form, tolerance)
    return lambda a, b: passes(actual.buffers(a), expected.buffers(b))


@prepared("actual", "expected")
def _prepare_compare(
    actual: Argument, expected: Argument, *limits: float | None
) -> Callable[[Any, Any], Comparison]:
    tolerance = Tolerance.checked(*limits)
    comparison.check_same_shape(actual.form.shape, expected.form.shape)
    if actual.form.scaling and expected.form.scaling:  # They may need one grid of scales first.
        return lambda a, b: comparison.compare_and_explain(a.operand, b.operand, tolerance)
    run = plan_comparison(actual.form, expected.form, actual.form.shape, tolerance).run
    read_actual, read_expected = actual.buffers, expected.buffers
    if not (actual.form.scaling or expected.form.scaling):
        return lambda a, b: run((*read_actual(a), *read_expected(b)), 0, True)
    whole = Chunk.of(actual.form.shape)

    def under_scales(a: Any, b: Any) -> Comparison:
        found = run((*read_actual(a), *read_expected(b)), 0, True)
        return found or with_worst_codes(found, *comparison.as_sides(a, b), whole)

    return under_scales
