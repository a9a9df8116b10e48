"""A layer's checked arguments, and what they come to for one type of input."""

import abc
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.planner import Algorithm, Arithmetic
from narrowcast.convolution.requantization import Rule
from narrowcast.errors import Error, check_choice
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand
from narrowcast.product.workspace import Bytes

Limits = tuple[float, float]
Loaded = tuple[Any, ...]
"""A job's `Buffers` from the weights on."""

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
    except (TypeError, ValueError, OverflowError):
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
    scaling: Scaling[Operand] | None = None
    """The result's."""
    fits_kernels = True
    """False if only the reference is sure to be right."""

    @abc.abstractmethod
    def weights(self, method: Method) -> NDArray[Any]:
        """In the type that `method` multiplies."""

    @abc.abstractmethod
    def load(self, method: Method, packed: Bytes) -> Loaded:
        """The weights, as `method` has packed them, with all else that its kernels read."""

    @abc.abstractmethod
    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        """The results for some images, before they are rounded to their type. Channels are last."""


def zero_bias(method: Method) -> NDArray[Any]:
    """With room for a last panel to run on."""
    size = method.window.filters + method.channels.panel_width
    return np.zeros(size, np.float32 if method.dot.sums.bits == 32 else np.float64)


@functools.lru_cache
def limits_array(limits: Limits, bits: int) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return np.array(limits, f"float{bits}")
