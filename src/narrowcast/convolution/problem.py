"""A layer's checked arguments, and what they come to for one type of input."""

import abc
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.boxes import BIAS_OFFSET
from narrowcast.convolution.engine.memory import Bytes, aligned
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.planner import Algorithm, Arithmetic
from narrowcast.convolution.requantization import Rule
from narrowcast.elementwise.form import Scaling
from narrowcast.elementwise.operand import Operand
from narrowcast.errors import Error, check_choice

Limits = tuple[float, float]

_ACTIVATIONS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


class Arguments(NamedTuple):
    window: Window
    weight: Operand
    bias: Operand | None
    activation: Limits
    algorithm: Algorithm
    output_scale: Any
    output_zero_point: Any
    rule: Rule


def read_activation(activation: Any) -> Limits:
    if activation is None:
        return -math.inf, math.inf
    if isinstance(activation, str):
        return _ACTIVATIONS[check_choice("A named activation", activation, _ACTIVATIONS)]
    try:
        low, high = activation
        limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        limits = math.nan, math.nan
    if not (limits[0] <= limits[1] and limits[0] < math.inf and limits[1] > -math.inf):
        raise Error(
            f'activation must be "relu", "relu6" or a (low, high) pair with low <= high, '
            f"but is {activation!r}."
        )
    return limits


class Problem(abc.ABC):
    """What to compute for inputs of one type and scale. There are a float and an integer kind."""

    arithmetic: Arithmetic
    result_scaling: Scaling[Operand] | None = None
    fits_kernels = True
    """False if only the reference is sure to be right."""

    @abc.abstractmethod
    def readable(self, source: Operand) -> Operand:
        """The input as it is summed."""

    @abc.abstractmethod
    def weights(self, method: Method) -> NDArray[Any]:
        """In the type that `method` multiplies."""

    @abc.abstractmethod
    def constants(self, method: Method) -> tuple[Bytes, NDArray[Any] | int, int]:
        """The last three of a job's `Buffers`."""

    @abc.abstractmethod
    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        """The results for some images, before they are rounded to their type. Channels are last."""


def pack_constants(method: Method, limits: Limits, bias: NDArray[Any] | None) -> Bytes:
    """The limits and the bias in the type of the sums, with room for a last panel to run on."""
    size, filters = method.dot.sums.bytes, method.window.filters
    constants = aligned(BIAS_OFFSET + (filters + method.channels.panel_width) * size)
    constants.fill(0)
    values = constants.view(f"f{size}")
    with np.errstate(over="ignore"):
        values[:2] = limits
    if bias is not None:
        values[BIAS_OFFSET // size :][:filters] = bias
    return constants
