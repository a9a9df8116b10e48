"""`cast`."""

import sys
from collections.abc import Hashable
from typing import Any

from numpy import ndarray

from narrowcast.casting import Cast
from narrowcast.casting.call import admit_factor, prepare_cast
from narrowcast.codec.encoder import Overflow
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.jit.shortcuts import Shortcuts
from narrowcast.tensor.calls import admit, admit_output, is_number_type
from narrowcast.tensor.inputs import is_dask
from narrowcast.tensor.pytorch import admitters

_shortcuts = Shortcuts()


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
    # `admit` is written out for NumPy and PyTorch, since calling it is a tenth of a small cast.
    signature: Hashable
    if type(x) is ndarray:
        if out is None and bias is None and scale is None and seed is None and nan is None:
            result = _shortcuts.take(x, dtype, rounding, overflow)
            return _cast_array(x, dtype, rounding, overflow) if result is None else result
        signature = x.dtype, x.shape, x.strides
    elif admit_tensor := admitters[type(x)]:
        signature, x = admit_tensor(x, "x", False, False)
    elif is_dask(x):
        from narrowcast.drivers import dask_arrays

        job = Cast(
            dtype, bias=bias, scale=scale, rounding=rounding, overflow=overflow, nan=nan, seed=seed
        )
        return dask_arrays.cast(x, job, out)
    else:
        signature, x = admit(x, "x", False, True)
    if out is None and bias is None and scale is None and seed is None:
        call = prepare_cast(signature, None, None, None, dtype, rounding, overflow, nan)
        return call(x, None, None)
    out_signature = bias_signature = scale_signature = destination = None
    if bias is not None:
        bias_signature, bias = admit_factor(bias, "bias")
    if scale is not None:
        scale_signature, scale = admit_factor(scale, "scale")
    if out is not None:
        out_signature, destination = admit_output(out)
    result = prepare_cast(
        signature, out_signature, bias_signature, scale_signature, dtype, rounding, overflow, nan
    )(x, destination, None if bias is scale is seed is None else (bias, scale, seed))
    return result if out is None else out


def _cast_array(x: Any, dtype: object, rounding: Rounding, overflow: Overflow) -> Any:
    """Cast a NumPy array that no shortcut served, and leave one for the next call like it."""
    # Shortcuts know an option by its identity, and a name may be built afresh for every call.
    if type(dtype) is str and (name := sys.intern(dtype)) is not dtype:
        return cast(x, name, rounding=rounding, overflow=overflow)
    signature = x.dtype, x.shape, x.strides
    call = prepare_cast(signature, None, None, None, dtype, rounding, overflow, None)
    shortcut = getattr(call, "shortcut", None)
    if shortcut and (type(dtype) is str or is_number_type(dtype)):
        _shortcuts.keep(shortcut, x, dtype, rounding, overflow)
    return call(x, None, None)
