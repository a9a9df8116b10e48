import numpy as np
import pytest

import narrowcast as nc
from tests.support.onnx_cases import node_cases
from tests.support.oracle import as_float64, assert_same

QUANTIZE = node_cases("quantizelinear", "QuantizeLinear")
DEQUANTIZE = node_cases("dequantizelinear", "DequantizeLinear")
DYNAMIC = node_cases("dynamicquantizelinear", "DynamicQuantizeLinear")


def scales(attributes, scale, zero_point=None):
    if zero_point is not None and not nc.dtype(zero_point.dtype).is_integer:
        zero_point = as_float64(zero_point).tolist()
    axis = attributes.get("axis", 1) if scale.size > 1 else None
    return {
        "scale": scale,
        "zero_point": zero_point,
        "axis": axis,
        "block": attributes.get("block_size") or None,
    }


@pytest.mark.parametrize("name", QUANTIZE)
def test_quantize_linear(name):
    attributes, (x, *parts), (expected,) = QUANTIZE[name]
    assert_same(nc.quantize(x, expected.dtype, **scales(attributes, *parts)).codes, expected)


@pytest.mark.parametrize("name", DEQUANTIZE)
def test_dequantize_linear(name):
    attributes, (codes, *parts), (expected,) = DEQUANTIZE[name]
    t = nc.Tensor.from_codes(codes, **scales(attributes, *parts))
    np.testing.assert_array_equal(nc.dequantize(t, expected.dtype), expected, strict=True)


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_quantize_linear(name):
    _, (x,), expected = DYNAMIC[name]
    q = nc.quantize(x, "uint8")
    for ours, theirs in zip((q.codes, q.scale, q.zero_point), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
