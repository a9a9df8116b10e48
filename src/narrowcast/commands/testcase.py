"""A golden test case for a kernel: a layer's data and expected output, laid out for firmware."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.casting import Cast
from narrowcast.commands.layers.samples import CHANNELS_LAST, Sample
from narrowcast.commands.layers.verdicts import pieces_of, reference
from narrowcast.convolution.problem import read_activation
from narrowcast.tensor import Tensor

_FILTERS_LAST = (1, 2, 3, 0)


def case_arrays(sample: Sample) -> dict[str, Any]:
    """Activations are NHWC. Weights are OHWI, or 1HWO if the layer is depthwise."""
    geometry, finishing = sample.layer.geometry, sample.finishing
    window, (expected, allowed) = geometry.window, _expected(sample)
    scales = {
        "scale": finishing.get("output_scale"),
        "zero_point": finishing.get("output_zero_point"),
    }
    arrays = {
        "stride": np.array(window.stride, np.int32),
        "dilation": np.array(window.dilation, np.int32),
        "padding": np.array(geometry.padding, np.int32),
        "groups": np.array(window.groups, np.int32),
        "input": sample.x.transpose(CHANNELS_LAST),
        "weights": sample.weight.transpose(
            _FILTERS_LAST if is_depthwise(sample) else CHANNELS_LAST
        ),
        "bias": sample.bias,
        "output": Tensor.from_codes(expected, **scales).transpose(CHANNELS_LAST),
    }
    if sample.dtype.is_integer:
        return arrays | _requantization(sample)
    limits = np.array(read_activation(finishing["activation"]), np.float32)
    return arrays | {"activation": limits, "allowed_error": allowed.transpose(CHANNELS_LAST)}


def is_depthwise(sample: Sample) -> bool:
    window = sample.layer.geometry.window
    return window.groups > 1 and window.group_channels == 1


def _expected(sample: Sample) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """The reference in the layer's type, and how far a kernel may be from that rounded value."""
    shape = sample.layer.output_shape
    expected, allowed = np.empty(shape, sample.dtype.numpy), np.empty(shape, np.float32)
    to_type, to_float64 = Cast(sample.dtype), Cast("float64")
    upward = Cast("float32", rounding="up")
    for piece in pieces_of(sample):
        exact, around_exact = reference(sample, piece)
        rounded = to_type(exact, piece.of(expected))
        upward(around_exact + abs(to_float64(rounded) - exact), piece.of(allowed))
    return expected, allowed


def _requantization(sample: Sample) -> dict[str, NDArray[Any]]:
    steps = sample.conv().requantization(sample.x)
    arrays = {
        "multipliers": steps.multipliers.astype(np.int32),
        "shifts": steps.shifts.astype(np.int32),
        "activation": np.array([steps.low[0], steps.high[0]], np.int32),
    }
    return arrays | {"factors": steps.factors} if steps.rule == "onnx" else arrays
