"""`quantize` and `dequantize`."""

from typing import Any

from narrowcast.casting.call import prepare_dequantize
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.quantization import Mode, ScaleRule
from narrowcast.quantization.call import prepare_quantize
from narrowcast.tensor import Tensor
from narrowcast.tensor.calls import admit, admit_output
from narrowcast.tensor.scales import BlockLike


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
    like: Tensor | None = None,
    rounding: Rounding = "nearest_even",
    scale_rule: ScaleRule | None = None,
    seed: Seed = None,
    search: bool | None = None,
    importance: Any = None,
    scale_dtype: object = None,
) -> Tensor:
    """code = clamp(round(x / scale) + zero_point), in a type or by a recipe such as "mxfp4".

    There is one scale for the tensor, for each index of `axis`, for each `block` values along
    `axis`, or for each tile. Scales come from `scale`, from the tensor `like`, or from the data.
    `search` looks for those with the least squared error, which `importance` weights by column.

    >>> q = quantize([[1.0, -4.0], [0.5, 0.25]], "int8", axis=0)
    >>> q.codes
    array([[  32, -127],
           [ 127,   64]], dtype=int8)
    """
    signature, x = admit(x, "x", True)
    base = like.coding if isinstance(like, Tensor) else like
    return prepare_quantize(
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
    )(x)


def dequantize(t: Any, dtype: object = "float32", *, out: Any = None) -> Any:
    """The real values of a quantized `Tensor`. No finite code decodes to infinity.

    >>> dequantize(Tensor.from_codes([1, 2], "int4", scale=0.5))
    array([0.5, 1. ], dtype=float32)
    """
    signature, t = admit(t, "t", False, True)
    if out is None:
        return prepare_dequantize(signature, None, dtype)(t, None, None)
    out_signature, destination = admit_output(out)
    prepare_dequantize(signature, out_signature, dtype)(t, destination, None)
    return out
