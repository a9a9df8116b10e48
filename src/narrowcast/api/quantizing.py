"""`quantize` and `dequantize`."""

from typing import Any

from narrowcast.api.shortcuts import buffers_of, transfer_shortcut
from narrowcast.casting import Cast
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.quantization import Quantizer, make_quantizer
from narrowcast.quantization.recipes import Mode, ScaleRule
from narrowcast.quantization.repeat import repeat
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.scales import BlockLike
from narrowcast.tensor.shortcuts import Shortcut, Shortcuts, signature, spell
from narrowcast.walk.transfer import DECODING, real_dtype

_quantizing: Shortcuts[Tensor] = Shortcuts()
_decoding: Shortcuts[Any] = Shortcuts()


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
    scale_rule: ScaleRule = "floor",
    seed: Seed = None,
) -> Tensor:
    """code = clamp(round(x / scale) + zero_point), in a type or by a recipe such as "mxfp4".

    There is one scale for the tensor, for each index of `axis`, for each `block` values along
    `axis`, or for each tile. Scales come from `scale`, from the tensor `like`, or from the data.

    >>> q = quantize([[1.0, -4.0], [0.5, 0.25]], "int8", axis=0)
    >>> q.codes
    array([[  32, -127],
           [ 127,   64]], dtype=int8)
    """
    numbers = "" if scale is zero_point is seed is None else spell(scale, zero_point, seed)
    # A tensor's scales never change, and the shortcut keeps them, so that their id stays theirs.
    base = like.operand.scaling if type(like) is Tensor else None
    borrowed = like is None or (base and id(base))
    key = (
        signature(x),
        numbers,
        borrowed,
        (dtype, axis, block, mode, percentile, rounding, scale_rule),
    )
    if (shortcut := _quantizing.find(key)) and (result := shortcut(x, None)) is not None:
        return result

    source = as_operand(x, allows_grad=True)
    quantizer = make_quantizer(
        source.shape,
        real_dtype(source.form),
        dtype,
        axis=axis,
        block=block,
        mode=mode,
        percentile=percentile,
        scale=scale,
        zero_point=zero_point,
        like=like,
        rounding=rounding,
        scale_rule=scale_rule,
        seed=seed,
    )
    result = Tensor(quantizer(source))
    if rounding != "stochastic":
        _quantizing.offer(key, lambda: _shortcut(quantizer, x, base))
    return result


def _shortcut(quantizer: Quantizer, x: Any, base: object) -> Shortcut[Tensor]:
    encode, read = repeat(quantizer, as_operand(x).form), buffers_of(x)

    def again(x: Any, _: None, kept_alive: object = base) -> Tensor | None:
        destination = encode(*read(x)) if encode else quantizer(as_operand(x))
        return Tensor(destination) if destination else None

    return again


def dequantize(t: Any, dtype: object = "float32", *, out: Any = None) -> Any:
    """The real values of a quantized `Tensor`. No finite code decodes to infinity.

    >>> dequantize(Tensor.from_codes([1, 2], "int4", scale=0.5))
    array([0.5, 1. ], dtype=float32)
    """
    key = signature(t), (dtype,), out is None or signature(out)
    if (shortcut := _decoding.find(key)) and (result := shortcut(t, out, None)) is not None:
        return result
    job = Cast(dtype)
    job.rules = DECODING
    result = job(t, out)
    _decoding.offer(key, lambda: transfer_shortcut(t, result, out, job.rules, job.side_inputs))
    return result
