"""`quantize`, `dequantize`, and the two in one."""

import os
from typing import Any

from numpy import ndarray

from narrowcast.casting.call import prepare_dequantize
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.errors import Error
from narrowcast.quantization import Mode, ScaleRule
from narrowcast.quantization.call import prepare_quantize
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import admit, admit_output
from narrowcast.tensor.pytorch import is_torch, straight_through
from narrowcast.tensor.scales import BlockLike
from narrowcast.tensor.tensor import is_from_torch


def quantize(
    x: Any,
    dtype: object = None,
    *,
    axis: int | None = None,
    block: BlockLike = None,
    mode: Mode | None = None,
    percentile: float | None = None,
    scale: Any = None,
    zero_point: Any = None,
    like: Tensor | str | os.PathLike[str] | None = None,
    rounding: Rounding = "nearest_even",
    scale_rule: ScaleRule | None = None,
    seed: Seed = None,
    search: bool | None = None,
    importance: Any = None,
    scale_dtype: object = None,
    center: bool = False,
) -> Tensor:
    """Quantize `x` to a type, or by a recipe such as "mxfp4", and return its codes and scales.

    Each code is clamp(round(x / scale) + zero_point). There is one scale for the tensor, for each
    index of `axis`, for each `block` values along `axis`, or for each tile if `block` is a tuple.

    Scales come from `scale` and `zero_point`, from `like`, or from the data by `mode`. `like` is a
    base or its file, of which the file of scales is enough, and the base's preprocessing is
    repeated. `percentile` clips outliers first, unless that would leave no range. `center`
    subtracts the mean row first.

    `search` looks for the positive scales with the least squared error. It does not combine with
    given scales, `percentile`, `scale_rule` or `rounding`. `importance` weights that error: it has
    a number from 0 up for each index of the last axis, or a row of them for each matrix of a stack.
    `scale_dtype` is the type that scales are stored in, and data that they cannot reach is refused.

    >>> q = quantize([[1.0, -4.0], [0.5, 0.25]], "int8", axis=0)
    >>> q.codes
    array([[  32, -127],
           [ 127,   64]], dtype=int8)
    """
    signature, admitted = admit(x, "x", True)
    base = None if like is None else like.coding if isinstance(like, Tensor) else _stored(like)
    result = prepare_quantize(
        signature,
        dtype,
        axis,
        block,
        mode,
        percentile,
        scale,
        zero_point,
        base,
        rounding,
        scale_rule,
        seed,
        search,
        importance,
        scale_dtype,
        center,
    )(admitted)
    if type(x) is not ndarray:
        result.gives_torch = is_from_torch(x)
    return result


def _stored(like: Any) -> Any:
    if not isinstance(like, str | os.PathLike):
        return like
    from narrowcast.commands.bases import open_bases

    return open_bases(like).base_for().coding()


def dequantize(t: Any, dtype: object = "float32", *, out: Any = None) -> Any:
    """The real values of a quantized `Tensor`. No finite code decodes to infinity.

    They are PyTorch's if the tensor was made from one of PyTorch's.

    >>> dequantize(Tensor.from_codes([1, 2], "int4", scale=0.5))
    array([0.5, 1. ], dtype=float32)
    """
    signature, codes = admit(t, "t", False, True)
    if out is None:
        return prepare_dequantize(signature, None, dtype)(codes, None, None)
    out_signature, destination = admit_output(out)
    prepare_dequantize(signature, out_signature, dtype)(codes, destination, None)
    return out


def fake_quantize(x: Any, dtype: object = None, **options: Any) -> Any:
    """Quantize and dequantize `x`. The result has its type, and is the same kind of array.

    It takes the options of `quantize`. A PyTorch gradient passes straight through it.

    >>> fake_quantize([7.0, 2.4, -0.6], "int4")
    array([ 7.,  2., -1.])
    """
    codes = quantize(x, dtype, **options)
    if isinstance(x, Tensor):
        if x.scale is not None or x.center is not None or x.dtype.is_block:
            raise Error("x is quantized already, so it has no plain type. Dequantize it first.")
        values = Tensor.from_codes(dequantize(codes, x.dtype), x.dtype)
        values.gives_torch = x.gives_torch
        return values
    values = dequantize(codes, as_operand(x, allows_grad=True).dtype)
    return straight_through(x, values) if is_torch(x) else values
