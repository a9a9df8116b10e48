import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.linear import allowed_error
from tests.support.memory import fenced


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def check(result, a, b):
    """Against float64, under the rule as the manual states it."""
    left, right = np.asarray(a, np.float64), np.asarray(b, np.float64)
    peaks = np.broadcast_to(abs(left).max(-1, keepdims=True, initial=0), left.shape)
    assert result.shape == (left @ right).shape
    assert (abs(result - left @ right) <= 2e-5 * (peaks @ abs(right))).all()


SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 70)),
    ((13, 300), (300,)),
    ((13, 300), (300, 70)),
    ((1, 1), (1, 1)),
    ((2, 3, 7), (7, 70)),
    ((2, 3, 7), (7,)),
    ((7,), (2, 7, 3)),
    ((4, 1, 3, 7), (2, 7, 1)),
    ((3, 7), (1, 2, 7, 3)),
    ((0, 3), (3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (1, 3, 2)),
]


def layouts(x):
    yield x
    yield np.asfortranarray(x)
    yield np.flip(np.flip(x).copy())
    yield np.concatenate([x, x], -1)[..., : x.shape[-1]]


@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_shapes_and_layouts_follow_numpy(left, right):
    for a, b in itertools.product(layouts(normal(*left)), layouts(normal(*right))):
        result = nc.matmul(a, b)
        check(result, a, b)
        for out in layouts(np.zeros_like(result)) if result.ndim else [np.zeros_like(result)]:
            assert nc.matmul(a, b, out=out) is out
            assert np.array_equal(out, result)


def test_every_target_keeps_the_rule(target):
    a, b = normal(13, 256), normal(70, 256)
    check(nc.matmul(a, b.T.copy()), a, b.T)
    codes = nc.quantize(b, "mxfp4")
    check(a[:1] @ codes.T, a[:1], codes.T)


def test_a_row_depends_on_no_other_and_on_no_thread_count(set_threads):
    a, b = normal(500, 640), nc.quantize(normal(300, 640), "int4", block=32).T
    set_threads(5)
    whole = a @ b
    set_threads(1)
    check(whole, a, b)
    assert np.array_equal(a[7:8] @ b, whole[7:8])


@pytest.mark.parametrize("depth", [16_384, 50_000, 300_000])
def test_long_sums_of_equal_terms_keep_the_rule(depth):
    a, b = np.full((1, depth), 0.1, np.float32), np.full((depth, 2), 0.7, np.float32)
    check(nc.matmul(a, b), a, b)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "uint4", "block": 64},
        {"dtype": "int8", "axis": 0},
        {"dtype": "int4", "axis": 1},
        {"dtype": "int2", "block": 48},
        {"dtype": "float8_e4m3fn", "block": (16, 64)},
        {"dtype": "nvfp4"},
        {"dtype": "mxfp6"},
        {"dtype": "binary"},
        {"dtype": "nf4"},
        {"dtype": "q4_k"},
        {"dtype": "iq4_nl"},
    ],
    ids=str,
)
def test_either_side_may_be_quantized(options):
    weight, x = nc.quantize(normal(70, 256), **options), normal(30, 256)
    check(x @ weight.T, x, weight.T)
    check(weight @ x.T, weight, x.T)
    check(x[:, :70] @ weight, x[:, :70], weight)


def test_a_large_matrix_of_codes_meets_few_columns_as_weights():
    base, queries = nc.quantize(normal(1030, 256), "uint4", block=64), normal(256, 3)
    check(base @ queries, base, queries)
    check(base @ queries[:, 0], base, queries[:, 0])


@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_is_touched_beyond_an_array(at_end):
    a, b = normal(13, 40), normal(40, 70)
    for right in (fenced(b, at_end=at_end), fenced(b.T.astype(np.float16), at_end=at_end).T):
        out = fenced(np.zeros((13, 70), np.float32), at_end=at_end)
        check(nc.matmul(fenced(a, at_end=at_end), right, out=out), a, right)


def test_large_sides_are_never_decoded_whole():
    stack = nc.quantize(normal(2, 1500, 3001), "int4", block=32)
    x, y = normal(3001, 3), normal(3, 1500)
    stack[:1] @ x  # Scratch is kept from call to call.
    tracemalloc.start()
    results = stack @ x, y @ stack
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * stack.size
    check(results[0], stack, x)
    check(results[1], y, stack)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "int8", "bfloat16"),
        ("float16", "bfloat16", "float32"),
        ("float8_e4m3fn", "float8_e4m3fn", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_the_result_has_the_wider_float_type(left, right, result):
    a, b = (np.arange(-6, 6).reshape(3, 4).astype(getattr(ml_dtypes, t, t)) for t in (left, right))
    product = nc.matmul(a, b.T)
    assert product.dtype.name == result
    assert np.array_equal(product, a.astype(float) @ b.astype(float).T)


def test_out_may_be_a_side():
    a, b = normal(70, 70), normal(70, 71)[:, :70]
    expected = nc.matmul(a, b)
    first, second = a.copy(), b.copy()
    assert np.array_equal(nc.matmul(first, b, out=first), expected)
    assert np.array_equal(nc.matmul(a, second, out=second), expected)


def test_nan_and_infinity_reach_only_their_own_outputs():
    a, b = normal(13, 9), normal(9, 70)
    a[2, 3], b[4, 69] = np.nan, np.inf
    assert np.array_equal(np.isfinite(nc.matmul(a, b)), np.isfinite(a @ b))


def test_pytorch_in_gives_pytorch_out():
    torch = pytest.importorskip("torch")
    x, weight = torch.from_numpy(normal(13, 256)), nc.quantize(normal(70, 256), "int8", axis=0)
    for result in (x @ weight.T, (weight @ x.T).T, nc.Linear(weight)(x)):
        assert isinstance(result, torch.Tensor)
        check(result.numpy(), x.numpy(), weight.T)
    codes = torch.ones(3, 4, dtype=torch.int8)
    for result in (nc.matmul(codes, codes.T), nc.Linear(codes)(codes)):
        assert torch.equal(result, torch.full((3, 3), 4, dtype=torch.int32))


def test_numpy_s_other_functions_still_take_a_tensor():
    tensor = nc.Tensor.from_codes(np.int8([1, 2]), scale=0.5)
    assert (np.ones(2) + tensor).tolist() == [1.5, 2]
    assert (np.ones(2) > tensor).tolist() == [True, False]
    assert np.add.reduce(tensor) == 1.5


def test_allowed_error_is_convolution_s():
    from narrowcast import convolution

    x, weight, bias = normal(2, 5, 9), normal(4, 9), normal(4)
    expected = convolution.allowed_error(x, weight[..., None], bias, channel_axis=-1)
    assert np.allclose(allowed_error(x, weight.T, bias), expected, rtol=1e-12, atol=0)
    assert allowed_error([1.0, -2], [3.0, -4]) == pytest.approx(2e-5 * 14)


@pytest.mark.parametrize(
    ("a", "b", "out", "message"),
    [
        (1.0, [1.0], None, "at least one axis"),
        (normal(2, 3), normal(4, 3), None, r"\(2, 3\) and b has \(4, 3\).*b\.T"),
        (normal(2, 1, 3), normal(4, 3, 1), None, "must broadcast"),
        (normal(2, 3), normal(3), np.zeros(2), "type, float32"),
        (normal(2, 3), normal(3), normal(3), r"shape, \(2,\)"),
    ],
)
def test_bad_arguments_are_refused(a, b, out, message):
    with pytest.raises(nc.Error, match=message):
        nc.matmul(a, b, out=out)
