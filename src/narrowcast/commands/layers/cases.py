"""A golden case: a layer's arrays and its expected output, laid out as firmware takes them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.casting import Cast
from narrowcast.commands.layers.coverage import Coverage
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import CHANNELS_LAST, LayerSample, check_size
from narrowcast.commands.layers.verdicts import one_rounding
from narrowcast.convolution.options import read_activation
from narrowcast.convolution.requantization import FIXED_POINT_RULES, Rule
from narrowcast.tensor import Tensor

# The reference and the coverage hold about eight arrays of float64 at once.
_BYTES_FOR_AN_OUTPUT = 64


class Case(NamedTuple):
    arrays: dict[str, Any]
    layout: str
    rule: Rule | None = None
    coverage: Coverage | None = None


def weight_layout(layer: Layer) -> str:
    return "OI" if layer.kind == "linear" else "1HWO" if layer.is_depthwise else "OHWI"


def arguments_of(sample: LayerSample) -> dict[str, Any]:
    """All that a kernel is given. Activations are NHWC, also those of a linear layer."""
    layer, window = sample.layer, sample.layer.window
    arrays = {
        "stride": np.array(window.stride, np.int32),
        "dilation": np.array(window.dilation, np.int32),
        "padding": np.array(layer.sides, np.int32).reshape(2, 2),
        "groups": np.array(window.groups, np.int32),
        "input": sample.x.transpose(CHANNELS_LAST),
        "weights": sample.weight.transpose((1, 2, 3, 0) if layer.is_depthwise else CHANNELS_LAST),
        "bias": sample.bias,
    }
    if sample.dtype.is_float:
        limits = read_activation(sample.epilogue["activation"])
        return arrays | {"activation": np.array(limits, np.float32)}
    steps = sample.requantization()
    arrays["multipliers"] = steps.multipliers.astype(np.int32)
    arrays["shifts"] = steps.shifts.astype(np.int32)
    arrays["activation"] = np.array([steps.low[0], steps.high[0]], np.int32)
    return arrays if steps.rule in FIXED_POINT_RULES else arrays | {"factors": steps.factors}


def case_of(sample: LayerSample) -> Case:
    check_size(sample.layer, sample.dtype, _BYTES_FOR_AN_OUTPUT)
    arrays, rule, coverage = arguments_of(sample), None, None
    if sample.dtype.is_float:
        arrays["output"], arrays["allowed_error"] = _expected_floats(sample)
    else:
        sums, steps = sample.sums("reference"), sample.requantization()
        rule, coverage = steps.rule, Coverage.of(sample, sums)
        scales = {"scale": sample.epilogue["output_scale"], "zero_point": steps.zero_point}
        arrays["output"] = Tensor.from_codes(steps.apply(sums), sample.dtype, **scales)
    activations = "NHWC"
    if sample.layer.kind == "linear":
        activations, window = "NC", ("stride", "dilation", "padding", "groups")
        kept = {name: array for name, array in arrays.items() if name not in window}
        arrays = {name: each[:, 0, 0] if each.ndim == 4 else each for name, each in kept.items()}
    return Case(
        arrays, f"{activations}, with {weight_layout(sample.layer)} weights", rule, coverage
    )


def _expected_floats(sample: LayerSample) -> list[NDArray[Any]]:
    """The reference in the layer's type, and how far a kernel may be from that rounded value."""
    to_float64 = Cast("float64")
    exact = sample.conv(algorithm="reference")(to_float64(sample.x))
    allowed = sample.layer.allowed_error(sample.x, sample.weight, sample.bias)
    allowed += one_rounding(abs(exact) + allowed, sample.dtype)
    rounded = Cast(sample.dtype)(exact)
    allowed = Cast("float32", rounding="up")(allowed + abs(to_float64(rounded) - exact))
    return [each.transpose(CHANNELS_LAST) for each in (rounded, allowed)]
