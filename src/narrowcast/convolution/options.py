"""The options of `conv` and `Conv`, checked against the weights' shape."""

import math
from typing import Any, NamedTuple

from narrowcast.advice import option
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.planner import ALGORITHMS, Algorithm
from narrowcast.convolution.requantization import RULES, Rule
from narrowcast.dtypes import DType
from narrowcast.errors import Error, check_choice
from narrowcast.operand.form import Form
from narrowcast.tensor import as_operand
from narrowcast.walk.transfer import real_values

Limits = tuple[float, float]

_ACTIVATIONS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


class ConvOptions(NamedTuple):
    window: Window
    weight_dtype: DType
    activation: Limits
    algorithm: Algorithm
    output_scale: Any
    output_zero_point: Any
    rule: Rule

    @classmethod
    def of(
        cls,
        weight: Form,
        bias: Form | None,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: Any,
        channel_axis: Any,
        activation: Any,
        algorithm: Any,
        output_scale: Any,
        output_zero_point: Any,
        requantize: Any,
    ) -> "ConvOptions":
        window = Window.of(weight.shape, stride, padding, dilation, groups, channel_axis)
        if bias and bias.shape != (window.filters,):
            raise Error(
                f"bias must have one value for each filter, the shape ({window.filters},), "
                f"but has {bias.shape}."
            )
        rule = check_choice("The requantization rule", requantize, RULES)
        if output_scale is None and (output_zero_point is not None or rule != "onnx"):
            idle = option("output_zero_point") if rule == "onnx" else option("requantize", rule)
            raise Error(f"{idle} goes with {option('output_scale')}. Give that too.")
        return cls(
            window,
            weight.dtype,
            read_activation(activation),
            check_choice("The algorithm", algorithm, ALGORITHMS),
            _one_number(output_scale, "output_scale"),
            _one_number(output_zero_point, "output_zero_point"),
            rule,
        )


def read_activation(activation: Any) -> Limits:
    if activation is None:
        return -math.inf, math.inf
    if isinstance(activation, str):
        return _ACTIVATIONS[check_choice("A named activation", activation, _ACTIVATIONS)]
    try:
        low, high = activation
        limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError, OverflowError):
        limits = math.nan, math.nan
    if not (limits[0] <= limits[1] and limits[0] < math.inf and limits[1] > -math.inf):
        raise Error(
            'The activation must be "relu", "relu6" or a (low, high) pair with low <= high, '
            f"but is {activation!r}."
        )
    return limits


def _one_number(given: Any, name: str) -> Any:
    """A copy, which the caller cannot change afterwards. An array's element keeps its type."""
    if given is None or type(given) in (int, float):
        return given
    values = real_values(as_operand(given, name, allows_grad=True))
    if values.size != 1:
        raise Error(f"{option(name)} takes one number, but got the shape {values.shape}.")
    return values.flat[0]
