import numpy as np
import pytest

import narrowcast as nc
from tests.support import oracle
from tests.support.onnx_cases import node_cases

CASES = node_cases("cast", "Cast")


@pytest.mark.parametrize("name", CASES)
def test_onnx_cast_node(name):
    attributes, (x,), (expected,) = CASES[name]
    dtype = nc.dtype(expected.dtype)
    options = {}
    if dtype.is_float and dtype.bits == 8:
        options["overflow"] = "saturate" if attributes.get("saturate", 1) else "nonfinite"
    if dtype.name == "float8_e8m0fnu":
        options["rounding"] = "up"  # ONNX's default round_mode.
    if dtype.name == "float4_e2m1fn" or dtype.bits == 6:
        x, expected = (
            each[~np.isnan(oracle.as_float64(x))] for each in (x, expected)
        )  # No NaN code.
    if dtype.is_integer:
        # ONNX leaves an integer out of range undefined. Its tests wrap, where narrowcast saturates.
        values = oracle.as_float64(x)
        x, expected = (
            each[(values >= dtype.min) & (values <= dtype.max)] for each in (x, expected)
        )
    oracle.assert_same(nc.cast(x, dtype, **options), expected, x)
