"""Integer and float codes under scales, against NumPy formulas and ONNX Runtime."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest

import narrowcast as nc
from tests.support import oracle
from tests.support.memory import scattered
from tests.support.oracle import as_float64, assert_same

LARGEST = float(np.finfo(np.float32).max)


def normal(shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * np.exp(rng.standard_normal(shape[-1])) + 0.3).astype("f4")


def by_block(reduce, x, sides):
    for axis, side in enumerate(sides):
        x = reduce.reduceat(x, np.arange(0, x.shape[axis], side), axis)
    return x


def spread(grid, sides, shape):
    return grid[np.ix_(*(np.arange(size) // side for size, side in zip(shape, sides, strict=True)))]


def expected_parts(x, dtype, mode, sides):
    """Scales, zero points and codes, straight from the formulas."""
    bottom, top = (float(limit) for limit in (oracle.info(dtype).min, oracle.info(dtype).max))
    x = x.astype("f8" if mode == "range" or oracle.bits_of(dtype) == 32 else x.dtype)
    low, high = by_block(np.minimum, x, sides), by_block(np.maximum, x, sides)
    if mode == "symmetric":
        scale, zero_point = np.maximum(high, -low) / top, np.zeros_like(low)
    else:
        if mode == "asymmetric":
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        scale = (high - low) / (top - bottom)
        zero_point = bottom - low / scale if mode == "range" else np.rint(bottom - low / scale)
    steps, offset = x / spread(scale, sides, x.shape), spread(zero_point, sides, x.shape)
    shifted = {"symmetric": steps, "asymmetric": np.rint(steps) + offset, "range": steps + offset}[
        mode
    ]
    return scale, zero_point, oracle.cast(as_float64(shifted), dtype, overflow="saturate")


def check(x, dtype, mode, sides, given=None, **options):
    q = nc.quantize(x if given is None else given, dtype, mode=mode, **options)
    scale, zero_point, codes = expected_parts(x, dtype, mode, sides)
    np.testing.assert_array_equal(q.scale.reshape(scale.shape), scale, strict=True)
    np.testing.assert_array_equal(q.zero_point.reshape(scale.shape), zero_point)
    assert_same(q.codes, codes)
    real = (codes.astype(scale.dtype) - spread(zero_point, sides, x.shape)) * spread(
        scale, sides, x.shape
    )
    np.testing.assert_array_equal(np.asarray(q), real, strict=True)


@pytest.mark.parametrize("mode", ["symmetric", "asymmetric", "range"])
@pytest.mark.parametrize("dtype", ["int2", "uint4", "int8", "uint8", "int16", "int32", "uint32"])
def test_integer_codes_follow_the_formulas(dtype, mode):
    check(normal((70, 203)), dtype, mode, (1, 203), axis=0)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float16"])
@pytest.mark.parametrize("mode", ["symmetric", "range"])
def test_float_codes_follow_the_formulas(dtype, mode):
    check(normal((70, 203)), dtype, mode, (1, 203), axis=0)


@pytest.mark.parametrize(
    ("shape", "sides", "options"),
    [
        ((9, 11), (9, 11), {}),
        ((700, 203), (700, 203), {}),
        ((700, 203), (1, 203), {"axis": 0}),
        ((700, 203), (700, 1), {"axis": -1}),
        ((700, 203), (1, 32), {"block": 32}),
        ((700, 203), (3, 1), {"block": 3, "axis": 0}),
        ((576, 2048), (128, 128), {"block": (128, 128)}),
        ((3, 300, 257), (1, 64, 50), {"block": [64, 50]}),
        ((4, 33, 31, 35), (4, 1, 31, 35), {"axis": 1}),
        ((50, 1001, 3), (50, 1001, 1), {"axis": -1}),
        ((200_001,), (5,), {"block": 5}),
    ],
)
def test_every_granularity_in_any_memory_order(shape, sides, options):
    x, rng = normal(shape), np.random.default_rng(1)
    for given in (x, np.asfortranarray(x), scattered(rng, x)[0]):
        check(x, "uint4", "asymmetric", sides, given, **options)


def test_every_target_and_thread_count_gives_the_same_codes(target, set_threads):
    x = normal((700, 203))
    for threads in (1, 5):
        set_threads(threads)
        check(x, "int8", "symmetric", (1, 203), axis=0)
        check(x, "uint8", "asymmetric", (700, 1), axis=1)


def test_other_sources_count_as_their_real_values():
    x = normal((100, 900)) + 5
    for source in (
        nc.cast(x, "bfloat16"),
        nc.cast(x, "int8"),
        nc.quantize(x, "int8", block=32),
        nc.quantize(x, "int8", block=48),
        nc.quantize(x, "e4m3", block=(64, 128)),
    ):
        check(nc.cast(source, "float32"), "int4", "symmetric", (1, 32), source, block=32)
    check(x.astype("f8") / 3, "int8", "symmetric", (1, 900), axis=0)


def run_onnx(operator, output_type, inputs, **attributes):
    tensors = [onnx.numpy_helper.from_array(np.asarray(x), f"x{at}") for at, x in enumerate(inputs)]
    node = onnx.helper.make_node(operator, [each.name for each in tensors], ["y"], **attributes)
    graph = onnx.helper.make_graph(
        [node], "", [], [onnx.helper.make_tensor_value_info("y", output_type, None)], tensors
    )
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": 1}, {"axis": 1, "block": 32}])
def test_codes_and_values_equal_onnx_runtime(dtype, options):
    x = nc.cast(nc.cast(normal((40, 96)), "bfloat16"), "float32")
    q = nc.quantize(x, dtype, mode="asymmetric", **options)
    run = functools.partial(
        run_onnx, axis=options.get("axis", 0), block_size=options.get("block", 0)
    )
    code_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert_same(q.codes, run("QuantizeLinear", code_type, [x, q.scale, q.zero_point]))
    assert_same(
        nc.dequantize(q),
        run("DequantizeLinear", onnx.TensorProto.FLOAT, [q.codes, q.scale, q.zero_point]),
    )


@pytest.mark.parametrize(
    ("x", "dtype", "options", "codes"),
    [
        ([1.55], "int8", {"scale": 0.1}, [15]),
        ([1.55], "int8", {"scale": np.float64(0.1)}, [15]),
        ([0.5, 1.5, 2.5], "int8", {"scale": 1, "zero_point": 1}, [1, 3, 3]),
        ([0.5, 1.5, 2.5], "int8", {"scale": 1, "zero_point": 1.0}, [1, 3, 3]),
        ([0.5, 1.5, 2.5], "int8", {"scale": 1, "zero_point": 1, "mode": "range"}, [2, 2, 4]),
        ([3e9, -129, np.inf], "int8", {"scale": 1}, [127, -128, 127]),
        ([1000, 1000.01], "uint8", {"mode": "range"}, [0, 255]),
        ([0.7, -0.7], "int8", {"scale": 1, "rounding": "toward_zero"}, [0, 0]),
    ],
)
def test_known_traps(x, dtype, options, codes):
    for _ in range(2):
        assert nc.quantize(np.float32(x), dtype, **options).codes.tolist() == codes


def test_all_zeros_get_scale_1_and_zero_point_0():
    q = nc.quantize(np.zeros(5, np.float32), "uint8")
    assert (q.scale, q.zero_point) == (1, 0)


@pytest.mark.parametrize("dtype", ["int4", "int8", "int32", "float8_e5m2", "bfloat16"])
@pytest.mark.parametrize("mode", ["symmetric", "asymmetric", "range"])
def test_constant_and_extreme_blocks_decode_close_and_finite(dtype, mode):
    constants = np.float32([0, 1, -3.7, 1e-30, 1e30, LARGEST, -LARGEST])
    extremes = [[3e38, -3e38], [LARGEST, -LARGEST], [LARGEST, -1e37], [1e-44, 0], [2.5e-43, 0]]
    x = np.concatenate([np.stack([constants] * 2, axis=1), np.float32(extremes)])
    q = nc.quantize(x, dtype, mode=mode, axis=0)
    real = nc.cast(q, "float32")
    assert np.isfinite(real).all()
    assert np.isfinite(q.scale).all()
    assert (q.scale > 0).all()
    np.testing.assert_allclose(real[: len(constants)], x[: len(constants)], rtol=2**-22)
    if mode == "asymmetric" and dtype in oracle.FLOATS:
        return  # Real zero is then a large code, where a float's steps are coarse.
    assert (abs(as_float64(real) - x).max(axis=1) <= 0.15 * abs(x).max(axis=1)).all()


def test_dequantize_saturates_finite_codes_and_keeps_infinite_ones():
    t = nc.Tensor.from_codes([1, np.inf, -2], "float8_e5m2", scale=1e6)
    assert nc.dequantize(t, "float16").tolist() == [65504, np.inf, -65504]


@pytest.mark.parametrize("size", [1000, 1_100_000])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_percentile_is_the_exact_order_statistic(size, source):
    x = np.random.default_rng(2).standard_t(2, size).astype(source) + 1000 * (source == "float64")
    ordered, clipped = np.sort(x), size // 500
    q = nc.quantize(x, "int8", percentile=99.8)
    assert q.scale == np.sort(abs(x))[-1 - clipped] / x.dtype.type(127)
    q = nc.quantize(x, "uint8", percentile=99.8, mode="range")
    assert q.scale == (float(ordered[-1 - clipped // 2]) - float(ordered[clipped // 2])) / 255


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_percentile_that_is_zero_gives_way_to_the_maximum(dtype):
    x = np.float32([0] * 999 + [5])
    assert nc.quantize(x, dtype, percentile=99).scale == nc.quantize(x, dtype).scale


@pytest.mark.parametrize(
    "options", [{}, {"axis": 1}, {"mode": "range", "axis": 1}, {"block": (None, 8)}]
)
def test_queries_take_the_scales_of_their_base(options):
    x = normal((50, 40))
    base = nc.quantize(x, "uint8", **options)
    for rows in (3, 4, slice(5, 9), slice(0, 50)):
        assert_same(nc.quantize(x[rows], "uint8", like=base).codes, base.codes[rows])
    assert nc.quantize(np.full(40, 1e9, "f4"), like=base).codes.tolist() == [255] * 40


def test_each_base_lends_its_own_scales():
    for largest in range(1, 30):
        base = nc.quantize(np.float32([[largest]]), "int8")
        assert nc.quantize(np.float32([largest]), "int8", like=base).codes == 127


def test_repeated_calls_follow_an_array_of_scales_that_changes():
    scale = np.ones(2, np.float32)
    for scale[1] in (1, 2, 4, 2):
        assert nc.quantize(np.float32([8, 8]), "int8", scale=scale, axis=0).codes[1] == 8 / scale[1]


def test_stochastic_rounding_is_that_of_a_cast():
    x = normal((301, 333))
    for given in (x, np.asfortranarray(x)):
        q = nc.quantize(given, "int4", axis=0, rounding="stochastic", seed=4)
        assert_same(q.codes, nc.cast(x / q.scale[:, None], "int4", rounding="stochastic", seed=4))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3)])
def test_empty_and_scalar_tensors(shape):
    x = np.full(shape, 2, np.float32)
    for dtype, options in [
        ("uint8", {}),
        ("int8", {"percentile": 50}),
        ("mxfp4", {}),
        ("nvfp4", {}),
    ]:
        np.testing.assert_allclose(
            nc.dequantize(nc.quantize(x, dtype, **options)), x, strict=True, rtol=1e-6
        )


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("e4m3", {}),
        ("uint8", {"axis": 0}),
        ("uint8", {"axis": 1}),
        ("int8", {"percentile": 99}),
        ("mxfp8", {}),
        ("nvfp4", {}),
    ],
)
def test_scales_are_never_taken_from_nonfinite_data(dtype, options, bad):
    x = normal((400, 300))
    nc.quantize(x, dtype, **options)
    x[377, 5] = bad
    with pytest.raises(nc.Error, match=rf"holds {bad} \(at index \(377, 5\)\)"):
        nc.quantize(x, dtype, **options)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("int64", {}, "integers of 2 to 32 bits"),
        ("float32", {}, "Use cast"),
        ("int5", {}, "The recipes are mxfp8"),
        ("int8", {"mode": "affine"}, "mode= must be one of"),
        ("int8", {"scale": -1}, "scale must be a finite float32 above 0"),
        ("int8", {"scale": [1, 2], "axis": 1}, r"takes a scale of the shape \(3,\)"),
        ("uint8", {"scale": 1, "zero_point": 256}, "zero_point must be within"),
        ("int8", {"zero_point": 1}, "Give scale= too"),
        ("int8", {"scale": 1, "zero_point": 1, "mode": "symmetric"}, "zero point of 0"),
        ("int8", {"scale": 1}, r"no NaN, but the value at index \(1, 2\)"),
        ("int8", {"percentile": 0}, "from 50 to 100"),
        ("int8", {"percentile": 99, "axis": 0}, "leave out axis"),
        ("int8", {"scale_rule": "even"}, "for the MX recipes"),
        ("mxfp4", {"block": 16}, "whole recipe, so leave out block"),
        ("int8", {"like": np.ones(3)}, "like= must be a Tensor with scales"),
        ("int8", {"like": nc.Tensor.zeros((2, 3), "int8", scale=[1, 2], axis=0)}, "vary by row"),
        (
            "int8",
            {"like": nc.Tensor.zeros((2, 4), "int8", scale=1, axis=1)},
            "do not fit the shape",
        ),
        ("int8", {"like": nc.Tensor.zeros((2, 3), "uint8", scale=1)}, "base has uint8 codes"),
    ],
)
def test_bad_options_are_refused_by_name(dtype, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize(np.float32([[1, 2, 3], [4, 5, np.nan]]), dtype, **options)
