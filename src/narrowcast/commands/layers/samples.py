"""Seeded inputs for one layer, sized so that its outputs are worth checking."""

import functools
import math
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.commands.layers import planting
from narrowcast.commands.layers.networks import Layer
from narrowcast.convolution.options import Limits, read_activation
from narrowcast.convolution.requantization import Integers as Sums, Requantization, Rule, sum_dtype
from narrowcast.dtypes import INT8, INT16, DType
from narrowcast.errors import Error
from narrowcast.files.messages import readable_size
from narrowcast.layout import as_integers
from narrowcast.sampling import Distribution, Filler, Integers, Uniform
from narrowcast.sampling.filling import array_form
from narrowcast.tensor import Tensor

DEFAULT_SEED = 7
CHANNELS_LAST = (0, 2, 3, 1)

# Outputs fill an interval this wide, unless an activation with two limits gives another.
_WIDTH = 8.0
# That width in standard deviations of a sum, so that a few outputs in a hundred reach a limit.
_DEVIATIONS = 5
INPUT, WEIGHT, _BIAS, _WEIGHT_SCALES, _INPUT_SCALE, _CHANCES = range(6)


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

    def conv(self, **options: Any) -> Any:
        return self.layer.build(self.weight, self.bias, **self.epilogue | options)

    def requantization(self, rule: Rule | None = None) -> Requantization:
        steps: Requantization = self.conv(**{"requantize": rule} if rule else {}).requantization(
            self.x
        )
        return steps

    def sums(self, algorithm: str) -> Sums:
        """An integer layer's exact sums, with the bias. Channels are last."""
        sums = self.layer.build(self.weight, self.bias, algorithm=algorithm)(self.x)
        return np.asarray(sums.codes.transpose(CHANNELS_LAST), np.int64, order="C")


class IntegerChoices(NamedTuple):
    weight_dtype: DType = INT8
    input_zero_point: int | None = None
    output_zero_point: int | None = None
    is_planted: bool = False


_ORDINARY = IntegerChoices()


def draw(
    seed: int, stream: int, shape: Any, dtype: object, dist: Distribution | None = None
) -> Any:
    return Filler(dist, seed=(seed, stream)).new_array(array_form(shape, dtype))


def make_sample(
    layer: Layer,
    dtype: object = "float32",
    seed: int = DEFAULT_SEED,
    activation: str | Limits | None = None,
    requantize: Rule = "onnx",
    choices: IntegerChoices = _ORDINARY,
) -> LayerSample:
    """Each array has values of both signs, from a stream seeded with (seed, the array's number)."""
    format = dtypes.dtype(dtype)
    check_size(layer, format)
    low, high = _interval(*read_activation(activation))
    # The product of two values that are uniform over [-1, 1) has a deviation of 1/3.
    largest = 3 * ((high - low) / _DEVIATIONS / math.sqrt(layer.terms))
    middle, filters = (low + high) / 2, layer.weight_shape[0]
    biases = Uniform(middle - (high - low) / 8, middle + (high - low) / 8)
    if format.is_float:
        x = draw(seed, INPUT, layer.input_shape, format, Uniform(-1, 1))
        weight = draw(seed, WEIGHT, layer.weight_shape, format, Uniform(-largest, largest))
        bias = draw(seed, _BIAS, filters, format, biases)
        return LayerSample(layer, format, x, weight, bias, {"activation": activation})

    scale = _short(
        draw(seed, _INPUT_SCALE, (), "float32", Uniform(0.9, 1.1)) / 2 ** (format.bits - 1)
    )
    epilogue = {"activation": activation, "requantize": requantize}
    epilogue |= _output_scaling(format, scale, low, high, choices.output_zero_point)
    data = _draw_integers(layer, format, seed, largest, choices)
    means = draw(seed, _BIAS, filters, "float64", biases) / (scale * data.scales)

    def sample() -> LayerSample:
        x = Tensor.from_codes(data.x, scale=scale, zero_point=data.zero_point)
        weight = Tensor.from_codes(data.weight, choices.weight_dtype, scale=data.scales, axis=0)
        bias = Tensor.from_codes(data.bias, sum_dtype(format)).codes
        return LayerSample(layer, format, x, weight, bias, epilogue)

    if is_planted := choices.is_planted and filters >= planting.PLANTED:
        planting.plant_operands(data, layer, format, choices.weight_dtype)
    unbiased = sample()
    sums = unbiased.sums("auto").reshape(-1, filters)
    data.bias = np.rint(means).astype(np.int64) - sums.sum(0) // len(sums)
    if is_planted:
        chances = draw(seed, _CHANCES, (2, planting.CANDIDATES), "float64")
        unit_scale = float(epilogue["output_scale"] / scale)
        steps_of = functools.partial(_steps_under, unbiased)
        planting.Planter(data, format, sums, unit_scale, steps_of, chances).plant()
    return sample()


def _draw_integers(
    layer: Layer, dtype: DType, seed: int, largest_weight: float, choices: IntegerChoices
) -> planting.IntegerArrays:
    top, filters = int(choices.weight_dtype.max), layer.weight_shape[0]
    step, codes = largest_weight / top, Integers(max(-top - 1, -127), top + 1)
    return planting.IntegerArrays(
        draw(seed, INPUT, layer.input_shape, dtype),
        _zero_point("input_zero_point", choices.input_zero_point, dtype, int(dtype.min)),
        draw(seed, WEIGHT, layer.weight_shape, "int8", codes),
        draw(seed, _WEIGHT_SCALES, filters, "float32", Uniform(0.5 * step, 1.3 * step)),
        np.zeros(filters, np.int64),
    )


def _output_scaling(
    dtype: DType, input_scale: float, low: float, high: float, zero_point: int | None
) -> dict[str, Any]:
    # A margin keeps an activation's limits apart from those of the type, so that both are tested.
    low, high = min(low - (high - low) / 12, 0), max(high + (high - low) / 24, 0)
    step = max(-low, high) / dtype.max if dtype is INT16 else (high - low) / 255
    default = round(dtype.min - low / step)
    return {
        "output_scale": input_scale * _short(step / input_scale),
        "output_zero_point": _zero_point("output_zero_point", zero_point, dtype, default),
    }


def _short(scale: float) -> Any:
    """With an odd mantissa of 12 bits. Two of these multiply exactly, as ties need."""
    fraction, exponent = math.frexp(scale)
    return np.float32(math.ldexp(int(fraction * 2**12) | 1, exponent - 12))


def _zero_point(keyword: str, given: int | None, dtype: DType, default: int) -> int:
    if given is None:
        return 0 if dtype is INT16 else default
    (code,) = as_integers(option(keyword), [given])
    if not dtype.min <= code <= dtype.max:
        raise Error(f"{option(keyword)} must be a code of {dtype}, but is {code}.")
    return code


def _steps_under(sample: LayerSample, scales: Any) -> Requantization:
    """The sample's requantization, if it had a filter for each of these scales."""
    weight = Tensor.from_codes(np.ones((len(scales), 1, 1, 1), np.int8), scale=scales, axis=0)
    layer = Layer("", (1, 1, 1, 1), (len(scales), 1, 1, 1))
    bias = np.zeros(len(scales), sample.bias.dtype)
    x = sample.x[:1, :1, :1, :1]
    return LayerSample(layer, sample.dtype, x, weight, bias, sample.epilogue).requantization()


def _interval(low: float, high: float) -> tuple[float, float]:
    if math.isfinite(low):
        return low, high if low < high < math.inf else low + _WIDTH
    return (high - _WIDTH, high) if math.isfinite(high) else (-_WIDTH / 2, _WIDTH / 2)


def check_size(layer: Layer, dtype: DType, output_bytes: int = 0) -> None:
    """Where memory is overcommitted, allocating succeeds and the process is killed later."""
    needed = 4 * dtype.nbytes(math.prod(layer.input_shape) + math.prod(layer.weight_shape))
    least = 16 if dtype.is_integer else 4 * dtype.itemsize
    needed += max(output_bytes, least) * math.prod(layer.output_shape)
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise Error(
            f"This layer needs about {readable_size(needed)}, which is more memory than the "
            "machine has. Use a smaller batch or image."
        )
