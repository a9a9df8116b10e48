"""`conv`: a layer that is made for one call."""

from typing import Any, SupportsIndex

import numpy as np

from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.floats import FloatProblem, load_floats
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.layer import Conv
from narrowcast.convolution.planner import Algorithm
from narrowcast.convolution.problem import Limits, Problem, read_activation
from narrowcast.convolution.requantization import Rule
from narrowcast.layout import ShapeLike
from narrowcast.operand.operand import Operand
from narrowcast.product.workspace import Bytes
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.shortcuts import Shortcut, Shortcuts, signature

_shortcuts: Shortcuts[Any] = Shortcuts()


class _Once(Conv):
    """For one call: the weights are read where they lie, and laying them out counts as a cost."""

    _is_prepared = False

    def __init__(self, out: Any, *arrays: Any, **options: Any) -> None:
        self._target = None if out is None else as_operand(out, "out")
        super().__init__(*arrays, **options)

    def _keep(self, array: Any, name: str) -> Operand:
        given = as_operand(array, name)
        is_overwritten = self._target and given.overlaps(self._target)
        return super()._keep(array, name) if is_overwritten else given

    def _pack(self, problem: Problem, method: Method) -> Bytes:
        return method.pack(problem.weights(method))

    def shortcut(self, x: Any, weight: Any, bias: Any) -> Shortcut[Any] | None:
        """For weights that need no converting. It keeps none of the arrays."""
        source, activation = as_operand(x), self._arguments.activation
        problem = self._problem(source)
        call = self._call(problem, x, source)
        is_ready = isinstance(problem, FloatProblem) and problem.takes_weights_as_they_are
        if not is_ready or Tensor in (type(weight), type(bias)):
            return None
        method, run = call.method, call.shortcut(x)
        if method is None or run is None:
            return None

        def convolve(x: Any, weight: Any, bias: Any) -> Any:
            packed = method.pack(_to_numpy(weight))
            return run(x, load_floats(method, packed, _to_numpy(bias), activation))

        return convolve


def _to_numpy(array: Any) -> Any:
    return array if array is None or type(array) is np.ndarray else array.numpy()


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
    out: Any = None,
) -> Any:
    """Cross-correlate in 1, 2 or 3 dimensions, with PyTorch's shapes.

    `x` is (N, C, ...), or (N, ..., C) with `channel_axis=-1`; `weight` is (O, C / groups, ...).
    `padding` is a number, a number or a (before, after) pair for each axis, "valid" or "same".
    `activation` is "relu", "relu6" or a (low, high) clamp.

    Integers of at most 8 bits give exact int32 sums. With `output_scale` and `output_zero_point`
    these become a quantized `Tensor` of x's type, under the rule `requantize`.

    >>> conv([[[1.0, 2.0, 3.0]]], [[[1.0, -2.0]]], [4.0], activation="relu")
    array([[[1., 0.]]])
    """
    # As text the options tell 1 from 1.0, and may be lists. An iterator's text is only its address.
    options = repr((stride, padding, dilation, groups, channel_axis, algorithm, requantize))
    is_plain = out is output_scale is output_zero_point is None and "<" not in options
    limits = read_activation(activation)
    arrays = signature(x), signature(weight), bias is None or signature(bias)
    key = *arrays, options, limits, is_plain or None
    if shortcut := _shortcuts.find(key):
        return shortcut(x, weight, bias)
    layer = _Once(
        out,
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channel_axis=channel_axis,
        activation=limits,
        algorithm=algorithm,
        output_scale=output_scale,
        output_zero_point=output_zero_point,
        requantize=requantize,
    )
    result = layer(x, out)
    _shortcuts.offer(key, lambda: layer.shortcut(x, weight, bias))
    return result
