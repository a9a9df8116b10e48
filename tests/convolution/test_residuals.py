"""A residual is added before the activation, by the method's epilogue or else by the engine."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution.call import Filters
from narrowcast.convolution.floats import FloatConv
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.options import ConvOptions
from narrowcast.dtypes import FLOAT32
from narrowcast.tensor import as_operand
from narrowcast.tensor.calls import Argument


@pytest.mark.parametrize(
    ("algorithm", "filters", "groups"),
    [("direct", 16, 1), ("winograd", 16, 1), ("winograd", 13, 1), ("direct", 16, 16)],
)
def test_it_is_added_once_to_every_output(target, algorithm, filters, groups):
    random = np.random.default_rng(0)
    shapes = (2, 9, 11, 16), (filters, 16 // groups, 3, 3), (filters,), (2, 9, 11, filters)
    x, weight, bias, residual = (random.standard_normal(each, np.float32) for each in shapes)
    x[0, :3, :3] = 0  # Winograd's guard has the direct product write these outputs again.
    layer = {"padding": 1, "groups": groups, "channel_axis": -1}
    window = Window.of(weight.shape, **layer)
    options = ConvOptions(window, FLOAT32, (0, 6), algorithm, None, None, "onnx")
    argument = Argument(as_operand(x).form, "numpy", lambda array: (array,))
    convolve = FloatConv(options, argument, is_reused=True)(Filters(weight, bias))
    expected = nc.conv(x, weight, bias, algorithm="reference", **layer) + residual
    np.testing.assert_allclose(convolve(x, None, residual), expected.clip(0, 6), atol=2e-4)
