"""Seeded inputs for one convolution layer, sized so that its outputs are worth checking."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast import dtypes
from narrowcast.commands.layers.networks import Layer
from narrowcast.convolution import Conv
from narrowcast.convolution.options import Limits, read_activation
from narrowcast.convolution.requantization import Rule
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.files.messages import readable_size
from narrowcast.sampling import Distribution, Filler, Integers, Uniform
from narrowcast.sampling.filling import array_form
from narrowcast.tensor import Tensor

DEFAULT_SEED = 7
CHANNELS_LAST = (0, 2, 3, 1)

# Outputs fill an interval this wide, unless an activation with two limits gives another.
_WIDTH = 8.0
# That width in standard deviations of a sum, so that a few outputs in a hundred reach a limit.
_DEVIATIONS = 5
_INPUT, _WEIGHT, _BIAS, _WEIGHT_SCALES, _INPUT_SCALE, _INPUT_ZERO_POINT = range(6)


@dataclass(frozen=True)
class LayerSample:
    """The arguments of a convolution, in PyTorch's shapes. Integer ones are quantized tensors."""

    layer: Layer
    dtype: DType
    x: Any
    weight: Any
    bias: Any
    epilogue: dict[str, Any]
    """The options of `Conv` that act on the sums."""

    def conv(self, **options: Any) -> Conv:
        return Conv(self.weight, self.bias, **self.layer.options | self.epilogue | options)


def make_sample(
    layer: Layer,
    dtype: object = "float32",
    seed: int = DEFAULT_SEED,
    activation: str | Limits | None = None,
    requantize: Rule = "onnx",
) -> LayerSample:
    """Each array has values of both signs, from a stream seeded with (seed, the array's number)."""
    format = dtypes.dtype(dtype)
    _check_size(layer, format)
    low, high = _interval(*read_activation(activation))
    deviation = (high - low) / _DEVIATIONS / math.sqrt(layer.geometry.window.terms)

    def draw(stream: int, shape: Any, dtype: object, dist: Distribution | None = None) -> Any:
        return Filler(dist, seed=(seed, stream)).new_array(array_form(shape, dtype))

    middle, filters = (low + high) / 2, layer.weight_shape[0]
    biases = Uniform(middle - (high - low) / 8, middle + (high - low) / 8)
    if format.is_float:
        x = draw(_INPUT, layer.input_shape, format, Uniform(-1, 1))
        # The product of two values that are uniform over [-1, 1) has a deviation of 1/3.
        weight = draw(_WEIGHT, layer.weight_shape, format, Uniform(-3 * deviation, 3 * deviation))
        bias = draw(_BIAS, filters, format, biases)
        return LayerSample(layer, format, x, weight, bias, {"activation": activation})

    scale = draw(_INPUT_SCALE, (), "float32", Uniform(1 / 140, 1 / 120))
    lowest = int(format.min)
    zero_point = draw(_INPUT_ZERO_POINT, (), format, Integers(lowest + 96, lowest + 160))
    x = Tensor.from_codes(
        draw(_INPUT, layer.input_shape, format), scale=scale, zero_point=zero_point
    )
    step = 3 * deviation / 127
    scales = draw(_WEIGHT_SCALES, filters, "float32", Uniform(0.5 * step, 1.3 * step))
    codes = draw(_WEIGHT, layer.weight_shape, "int8", Integers(-127, 128))
    bias = np.rint(draw(_BIAS, filters, "float64", biases) / (scale * scales))
    # A margin keeps an activation's limits apart from those of the type, so that both are tested.
    low, high = min(low - (high - low) / 12, 0), max(high + (high - low) / 24, 0)
    epilogue = {
        "activation": activation,
        "output_scale": np.float32((high - low) / 255),
        "output_zero_point": round(lowest - 255 * low / (high - low)),
        "requantize": requantize,
    }
    weight = Tensor.from_codes(codes, scale=scales, axis=0)
    return LayerSample(layer, format, x, weight, Tensor.from_codes(bias, "int32").codes, epilogue)


def _interval(low: float, high: float) -> tuple[float, float]:
    if math.isfinite(low):
        return low, high if low < high < math.inf else low + _WIDTH
    return (high - _WIDTH, high) if math.isfinite(high) else (-_WIDTH / 2, _WIDTH / 2)


def _check_size(layer: Layer, dtype: DType) -> None:
    """Where memory is overcommitted, allocating succeeds and the process is killed later."""
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape
    needed = 4 * sum(dtype.nbytes(math.prod(shape)) for shape in shapes)
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise Error(
            f"This layer needs about {readable_size(needed)}, which is more memory than the "
            "machine has. Use a smaller batch or image."
        )
