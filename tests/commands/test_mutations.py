"""A kernel with a classic fault must fail the default golden cases, whatever the seed."""

import numpy as np
import pytest

from narrowcast.commands.layers.cases import case_of
from narrowcast.commands.layers.options import parse_choices, parse_layer, parse_window
from narrowcast.commands.layers.samples import make_sample

FAULTS = {
    "no left shift",
    "left shift after the product",
    "ties to even",
    "ties up",
    "ties toward zero",
    "one rounding",
    "first rounding away from zero",
    "truncation",
    "multiplier of 16 bits",
    "multiplier of 24 bits",
    "multiplier of 30 bits",
    "one multiplier for all",
    "sum through float32",
    "products in float32",
    "offset in int8",
    "padding with the code 0",
    "no low clamp",
    "no high clamp",
    "no output zero point",
}


def window_sums(case, fault):
    """TensorFlow Lite's ConvPerChannel and its depthwise twin, from the case's arrays alone."""
    x, weights = (case[name].codes.astype(np.int64) for name in ("input", "weights"))
    zero_point = int(case["input"].zero_point or 0)
    if x.ndim == 2:
        return (x - zero_point) @ weights.T
    fill = 0 if fault == "padding with the code 0" else zero_point
    x = np.pad(x, [(0, 0), *case["padding"], (0, 0)], constant_values=fill)
    x += int(np.array(-zero_point).astype("i1" if fault == "offset in int8" else "i4"))
    (_, height, width, _), (down, across), sums = case["output"].shape, case["stride"], 0
    for row, column in np.ndindex(weights.shape[1:3]):
        pixels, tap = x[:, row::down, column::across][:, :height, :width], weights[:, row, column]
        sums = sums + (pixels * tap if case["groups"] > 1 else pixels @ tap.T)
    return sums


def requantized(sums, multipliers, shifts, fault):
    if fault.startswith("multiplier of"):
        unit = 2 ** (31 - int(fault.split()[2]))
        multipliers = (multipliers + unit // 2) // unit * unit
    if fault == "one multiplier for all":
        multipliers = multipliers[0]
    if fault == "one rounding":
        return (sums * multipliers + (1 << 30 - shifts)) >> 31 - shifts
    left, right = np.maximum(shifts, 0) * (fault != "no left shift"), np.maximum(-shifts, 0)
    before, after = (0, left) if fault == "left shift after the product" else (left, 0)
    product = (sums << before) * multipliers
    nudge = 2**30 - (product < 0) * (fault == "first rounding away from zero")
    high = (product + nudge) >> 31 << after
    floor, twice_rest = high >> right, 2 * (high % 2**right)
    ups = {"ties to even": floor % 2 == 1, "ties up": True, "ties toward zero": high < 0}
    is_up = (twice_rest > 2**right) | (twice_rest == 2**right) & ups.get(fault, high > 0)
    return floor + is_up * (fault != "truncation")


def kernel(case, fault=""):
    sums = window_sums(case, fault)
    if fault == "products in float32":
        sums = sums.astype(np.float32).astype(np.int64)
    sums = sums + case["bias"]
    if fault == "sum through float32":
        sums = sums.astype(np.float32).astype(np.int64)
    codes = requantized(sums, *(case[n].astype(np.int64) for n in ("multipliers", "shifts")), fault)
    codes += int(case["output"].zero_point or 0) * (fault != "no output zero point")
    low, high = case["activation"]
    codes = codes if fault == "no low clamp" else np.maximum(codes, low)
    return (codes if fault == "no high clamp" else np.minimum(codes, high)).astype(np.int8)


SEEDS = 20
SHORT_SUMS = {"products in float32"}
# Under ReLU no negative sum shows in the output.
RELU = {"ties up", "first rounding away from zero"}
UNPADDED = {"padding with the code 0"}


@pytest.mark.parametrize(
    ("sizes", "kind", "padding", "activation", "out_of_reach"),
    [
        ("1 64 6 6 3 3 8", "conv", "same", None, set()),
        ("1 8 12 12 3 3 16", "conv", "same", "relu6", SHORT_SUMS | RELU),
        ("1 160 4 4 3 3 9", "conv", "1", "relu", RELU),
        ("1 1 3 3 1 1 8", "conv", "0", None, SHORT_SUMS | UNPADDED),
        ("2 8 5 5 3 3 8", "depthwise", "same", (-1, 1), SHORT_SUMS),
        ("1 20 8", "linear", "0", None, SHORT_SUMS | UNPADDED | {"offset in int8"}),
    ],
)
def test_each_fault_fails_every_seed(sizes, kind, padding, activation, out_of_reach):
    layer, choices = (
        parse_layer(sizes, parse_window(1, padding, 1, 1), kind),
        parse_choices(*[None] * 3),
    )
    for seed in range(SEEDS):
        case = case_of(make_sample(layer, "int8", seed, activation, "tflite", choices))
        expected = case.arrays["output"].codes
        np.testing.assert_array_equal(kernel(case.arrays), expected)
        missed = {fault for fault in FAULTS if (kernel(case.arrays, fault) == expected).all()}
        assert missed <= out_of_reach, seed
        assert case.coverage.tells_apart == ("onnx", "tflite_single", "tflite_float")
        assert out_of_reach or not case.coverage.lacks
