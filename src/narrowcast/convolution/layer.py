"""`conv` and `Conv`. Both check their options, prepare a call for x's form, and bind it to filters.

A `Conv` binds once, and keeps the packed weights. `conv` binds in every call, so its plan counts
the cost of packing.
"""

import functools
from typing import Any, SupportsIndex

import numpy as np

from narrowcast import dtypes
from narrowcast.convolution.call import Convolve, Filters
from narrowcast.convolution.floats import FloatConv, plan_floats
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.integer_operands import has_exact_sums, input_scale
from narrowcast.convolution.integers import IntegerConv, plan_integers
from narrowcast.convolution.options import ConvOptions, Limits
from narrowcast.convolution.planner import Algorithm, ConvPlan
from narrowcast.convolution.requantization import Requantization, Rule
from narrowcast.errors import Error
from narrowcast.layout import Shape, ShapeLike, as_shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument, admit, prepared
from narrowcast.walk.transfer import copy


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: ShapeLike = 1,
    padding: PaddingLike = 0,
    dilation: ShapeLike = 1,
    groups: SupportsIndex = 1,
    channel_axis: SupportsIndex = 1,
    activation: str | Limits | None = None,
    algorithm: Algorithm = "auto",
    output_scale: Any = None,
    output_zero_point: Any = None,
    requantize: Rule = "onnx",
    multipliers: Any = None,
    shifts: Any = None,
    out: Any = None,
) -> Any:
    """Cross-correlate in 1, 2 or 3 dimensions, with PyTorch's shapes.

    `x` is (N, C, ...), or (N, ..., C) with `channel_axis=-1`. `weight` is (O, C / groups, ...) in
    either case, and `bias` is (O,). `stride` and `dilation` are a number, or one for each spatial
    axis. `padding` is a number, a number or a (before, after) pair for each axis, "valid" or
    "same". `activation` is "relu", "relu6" or a (low, high) clamp in real values, and NaN stays
    NaN. `out` may be strided, and may overlap `x`.

    Integers of at most 8 bits give exact int32 sums, and an int16 x gives int64 ones. With
    `output_zero_point`, and `output_scale` or else `multipliers` and `shifts`, these become a
    quantized `Tensor` of x's type, under the rule `requantize`.

    >>> conv([[[1.0, 2.0, 3.0]]], [[[1.0, -2.0]]], [4.0], activation="relu")
    array([[[1., 0.]]])
    """
    x_signature, x = admit(x)
    weight_signature, weight = admit(weight, "weight")
    bias_signature, bias = (None, None) if bias is None else admit(bias, "bias")
    call = _prepare_once(
        x_signature, weight_signature, bias_signature, stride, padding, dilation, groups,
        channel_axis, activation, algorithm, output_scale, output_zero_point, requantize,
        multipliers, shifts,
    )  # fmt: skip
    return call(Filters(weight, bias))(x, out)


class Conv:
    """A convolution layer, which keeps its own copy of the weights. `conv` has the options.

    The weights are laid out for an algorithm when it first runs, and never again.

    >>> layer = Conv([[[1.0, 1.0]]], padding="same")
    >>> layer([[[1.0, 2.0, 3.0]]])
    array([[[3., 5., 3.]]])
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: ShapeLike = 1,
        padding: PaddingLike = 0,
        dilation: ShapeLike = 1,
        groups: SupportsIndex = 1,
        channel_axis: SupportsIndex = 1,
        activation: str | Limits | None = None,
        algorithm: Algorithm = "auto",
        output_scale: Any = None,
        output_zero_point: Any = None,
        requantize: Rule = "onnx",
        multipliers: Any = None,
        shifts: Any = None,
    ) -> None:
        weight, bias = (
            own_copy(weight, "weight"),
            None if bias is None else own_copy(bias, "bias"),
        )
        options = ConvOptions.of(
            weight.operand.form, None if bias is None else bias.operand.form, stride, padding,
            dilation, groups, channel_axis, activation, algorithm, output_scale, output_zero_point,
            requantize, multipliers, shifts,
        )  # fmt: skip
        self.__setstate__((options, weight, bias))

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Convolve `x`, into `out` if that is given."""
        signature, x = admit(x)
        return self._find(signature)(x, out)

    def plan(self, shape: ShapeLike, dtype: object = None) -> ConvPlan:
        """Say which algorithm will run on an input of `shape`, without compiling it.

        The plan has `output_shape`, `geometry` and the `algorithms` that could run. The type is
        float32 by default, or bytes if the layer requantizes.

        >>> Conv([[[1.0, 1.0]]], stride=2).plan((1, 1, 10)).output_shape
        (1, 1, 5)
        """
        if dtype is None and self._options.output_scale is not None:
            dtype = "uint8" if (self._options.output_zero_point or 0) > 127 else "int8"
        form = Form.dense(dtypes.dtype("float32" if dtype is None else dtype), as_shape(shape))
        if _is_exact(self._options, form):
            return plan_integers(self._options, form, True, self._filters)
        return plan_floats(self._options, form, True)

    def requantization(self, x: Any) -> Requantization:
        """The multipliers, shifts and limits that turn sums into results, for a quantized `x`."""
        return requantization_of(self._options, self._filters, x)

    def __repr__(self) -> str:
        return f"Conv({describe_layer(self._options, self._filters.weight.shape)})"

    def __getstate__(self) -> tuple[ConvOptions, Tensor, Tensor | None]:
        return self._options, self._filters.weight, self._filters.bias

    def __setstate__(self, state: tuple[ConvOptions, Tensor, Tensor | None]) -> None:
        self._options, weight, bias = state
        self._filters = Filters(weight, bias)
        self._find = prepared("x")(functools.partial(_prepare_layer, self._options, self._filters))


@prepared("x", "weight", "bias")
def _prepare_once(
    x: Argument, weight: Argument, bias: Argument | None, *given: Any
) -> FloatConv | IntegerConv:
    options = ConvOptions.of(weight.form, bias.form if bias else None, *given)
    return prepare_conv(options, x, weight, bias, is_reused=False)


def _prepare_layer(options: ConvOptions, filters: Filters, x: Argument) -> Convolve:
    return prepare_conv(options, x, is_reused=True)(filters)


def prepare_conv(
    options: ConvOptions, x: Argument, *filters: Argument | None, is_reused: bool
) -> FloatConv | IntegerConv:
    if _is_exact(options, x.form):
        return IntegerConv(options, x, *filters, is_reused=is_reused)
    return FloatConv(options, x, *filters, is_reused=is_reused)


def describe_layer(options: ConvOptions, weight_shape: Shape) -> str:
    names = ("stride", "padding", "dilation", "groups")
    keywords = ", ".join(f"{name}={getattr(options.window, name)!r}" for name in names)
    return f"{options.weight_dtype} weight of the shape {weight_shape}, {keywords}"


def requantization_of(options: ConvOptions, filters: Filters, x: Any) -> Requantization:
    source = as_operand(x)
    if not _is_exact(options, source.form):
        raise Error(
            "Only a convolution of int16, or of integers of at most 8 bits, is requantized."
        )
    argument = Argument(source.form, "narrowcast", lambda x: x.operand.addresses)
    call = IntegerConv(options, argument, is_reused=True)
    return call.requantization(filters, input_scale(source)[0])


def _is_exact(options: ConvOptions, x: Form) -> bool:
    return has_exact_sums(x.dtype, options.weight_dtype)


def own_copy(array: Any, name: str) -> Tensor:
    def copied(part: Operand) -> Operand:
        return copy(part.scaled(None), Form.dense(part.dtype, part.shape))

    given = as_operand(array, name, allows_grad=True)
    if type(array) is np.ndarray:
        return Tensor(Operand.of(array.copy()))
    return Tensor(copied(given).scaled(given.scaling and given.scaling.map(copied)))
