"""The options of `conv` and `Conv`, checked against the weights' shape."""

import math
from typing import Any, NamedTuple

from narrowcast.advice import option
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.planner import ALGORITHMS, Algorithm
from narrowcast.convolution.requantization import FIXED_POINT_RULES, RULES, Rule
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
    fixed_point: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """Each filter's multiplier and shift, if they were given."""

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
        multipliers: Any = None,
        shifts: Any = None,
    ) -> "ConvOptions":
        window = Window.of(weight.shape, stride, padding, dilation, groups, channel_axis)
        if bias and bias.shape != (window.filters,):
            raise Error(
                f"bias must have one value for each filter, the shape ({window.filters},), "
                f"but has {bias.shape}."
            )
        rule = check_choice("The requantization rule", requantize, RULES)
        limits, fixed_point = read_activation(activation), None
        zero_point = _one_number(output_zero_point, "output_zero_point")
        if multipliers is not None or shifts is not None:
            fixed_point = _read_fixed_point(multipliers, shifts, rule, window.filters)
            if output_scale is None:
                output_scale, limits = 1.0, _limits_in_steps(activation, limits, zero_point)
        if output_scale is None and (output_zero_point is not None or rule != "onnx"):
            idle = option("output_zero_point") if rule == "onnx" else option("requantize", rule)
            raise Error(f"{idle} goes with {option('output_scale')}. Give that too.")
        return cls(
            window,
            weight.dtype,
            limits,
            check_choice("The algorithm", algorithm, ALGORITHMS),
            _one_number(output_scale, "output_scale"),
            zero_point,
            rule,
            fixed_point,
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


def _read_fixed_point(
    multipliers: Any, shifts: Any, rule: Rule, filters: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if multipliers is None or shifts is None or rule not in FIXED_POINT_RULES:
        rules = " or ".join(option("requantize", each) for each in FIXED_POINT_RULES)
        raise Error(f"{option('multipliers')} and {option('shifts')} go together, with {rules}.")
    return (
        _for_each_filter(multipliers, "multipliers", filters, 0, 2**31 - 1),
        _for_each_filter(shifts, "shifts", filters, -31, 30),
    )


def _for_each_filter(given: Any, name: str, filters: int, low: int, high: int) -> tuple[int, ...]:
    values = real_values(as_operand(given, name))
    if values.dtype.kind not in "iu" or values.shape not in ((), (1,), (filters,)):
        raise Error(
            f"{option(name)} takes one integer, or one for each of the {filters} filters, but got "
            f"{values.dtype} of the shape {values.shape}."
        )
    numbers: list[int] = values.ravel().tolist()
    if outside := [number for number in numbers if not low <= number <= high]:
        raise Error(f"{option(name)} must be from {low} to {high}, but one is {outside[0]}.")
    return tuple(numbers if len(numbers) == filters else numbers * filters)


def _limits_in_steps(activation: Any, limits: Limits, zero_point: Any) -> Limits:
    """A result with no scale has no real values, so a clamp is given as codes."""
    if not isinstance(activation, str):
        return limits[0] - float(zero_point or 0), limits[1] - float(zero_point or 0)
    if activation != "relu":
        raise Error(
            f"{option('activation', activation)} needs {option('output_scale')}. Give that too, "
            "or give the lowest and highest codes as a pair."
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
