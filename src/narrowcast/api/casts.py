"""`cast`."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from narrowcast.api.shortcuts import transfer_shortcut
from narrowcast.casting import Cast, is_moderate
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.tensor.inputs import is_dask
from narrowcast.tensor.shortcuts import Shortcuts, signature, spell

_shortcuts: Shortcuts[Any] = Shortcuts()


def cast(
    x: Any,
    dtype: object,
    *,
    bias: Any = None,
    scale: Any = None,
    rounding: Rounding = "nearest_even",
    overflow: Overflow = "auto",
    nan: float | None = None,
    seed: Seed = None,
    out: Any = None,
) -> Any:
    """Round `x`, or `(x - bias) * scale`, into `dtype`: once, from the exact value.

    `overflow="auto"` gives infinity where the type has one, and saturates elsewhere. NaN stays
    NaN; where the type has none it is refused, unless `nan` gives a value to store. A Dask array
    is cast lazily.

    >>> cast([3.7, 300, float("-inf")], "int8")
    array([   4,  127, -128], dtype=int8)
    >>> cast([0, 1, 2], "float32", bias=0.5, scale=2)
    array([-1.,  1.,  3.], dtype=float32)
    """
    is_plain = bias is scale is nan is seed is None
    side_inputs = (
        ()
        if is_plain
        else _extras_key(bias, scale, nan, None if rounding == "stochastic" else seed)
    )
    key = (
        signature(x),
        dtype,
        rounding,
        overflow,
        side_inputs,
        () if out is None else signature(out),
    )
    shortcut = _shortcuts.find(key)
    if shortcut and (result := shortcut(x, out, (bias, scale, seed))) is not None:
        return result

    job = Cast(
        dtype, bias=bias, scale=scale, rounding=rounding, overflow=overflow, nan=nan, seed=seed
    )
    if is_dask(x):
        from narrowcast.drivers import dask_arrays

        return dask_arrays.cast(x, job, out)
    result = job(x, out)
    _shortcuts.offer(key, lambda: transfer_shortcut(x, result, out, job.rules, job.side_inputs))
    return result


def _extras_key(bias: Any, scale: Any, nan: Any, unused_seed: Seed) -> Hashable:
    """A shortcut reads the factors afresh, so only their kinds count. None if it cannot."""
    parts = (
        _factor_kind(bias),
        _factor_kind(scale),
        nan is unused_seed is None or spell(nan, unused_seed),
    )
    return parts if all(parts) else None


def _factor_kind(factor: Any) -> Hashable:
    if factor is None:
        return "absent"
    if type(factor) in (float, int):
        return "number" if is_moderate(factor) else None
    if type(factor) is np.ndarray and factor.ndim:
        return signature(factor)
    is_float = isinstance(factor, np.floating) or (
        type(factor) is np.ndarray and factor.dtype.kind == "f"
    )
    return _factor_kind(float(factor)) if is_float else None
