import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast import Tensor
from tests.support import oracle
from tests.support.memory import fenced
from tests.support.oracle import as_float64

PACKED = ["int2", "uint4", "float4_e2m1fn", "float6_e2m3fn"]


def random_codes(rng, shape, dtype):
    values = oracle.every_value(dtype)
    return rng.choice(values[np.isfinite(as_float64(values))], shape)


def packed_bytes(codes):
    """Row-major, first value in the low bits."""
    bits = np.unpackbits(codes.reshape(-1, 1).view(np.uint8), axis=1, bitorder="little")
    return np.packbits(bits[:, : oracle.bits_of(codes.dtype.name)], bitorder="little").tobytes()


def random_subscript(rng, shape):
    def pick(size):
        if size and rng.random() < 0.2:
            return int(rng.integers(-size, size))
        start, stop = sorted(rng.integers(0, size + 1, 2).tolist())
        return rng.choice(
            [slice(start, None), slice(start, stop), slice(stop, start, -2), slice(None)]
        )

    return tuple(map(pick, shape))


@pytest.mark.parametrize("dtype", oracle.TYPES)
def test_zeros_has_the_size_of_its_packed_codes(dtype):
    t = Tensor.zeros((3, 5), dtype)
    bits = 8 if dtype == "bool" else oracle.bits_of(dtype)
    assert (t.shape, t.dtype.name, t.layout) == ((3, 5), dtype, nc.Layout((3, 5)))
    assert t.tobytes() == bytes(t.nbytes) == bytes(-(-15 * bits // 8))
    assert t.codes.dtype == oracle.numpy_type(dtype)
    assert t.scale is t.zero_point is t.global_scale is None


@pytest.mark.parametrize(
    "dtype", ["int8", "int4", "uint64", "float32", "float6_e2m3fn", "bfloat16"]
)
def test_a_store_changes_that_element_alone(dtype):
    for index in np.ndindex(2, 4):
        t = Tensor.from_codes(np.ones((2, 4), np.int8), dtype)
        t[index] = 5
        assert [t[at] for at in np.ndindex(2, 4)] == [
            5 if at == index else 1 for at in np.ndindex(2, 4)
        ]


def test_a_store_rounds_and_saturates():
    t = Tensor.zeros(6, "int4", scale=0.5, zero_point=2)
    assert list(t) == [0] * 6
    t[0], t[1], t[2], t[-3], t[4:] = 0.74, 100, -np.inf, np.float32(1.25), [1, 2]
    assert list(t) == [0.5, 2.5, -5, 1, 1, 2]


def test_64_bit_elements_are_exact():
    t = Tensor.zeros(2, "uint64")
    t[0], t[1] = 2**64 - 1, 2**62 + 1
    assert list(t) == [2**64 - 1, 2**62 + 1]


def test_a_refused_store_writes_nothing():
    t = Tensor.from_codes([1, 2, 3], "int4")
    for subscript, value in [(0, np.nan), (..., [5, 6, np.nan]), (..., [5, 6])]:
        with pytest.raises(nc.Error):
            t[subscript] = value
    assert list(t) == [1, 2, 3]


@pytest.mark.parametrize("dtype", PACKED)
def test_packing_puts_the_first_value_in_the_low_bits(dtype, target):
    rng = np.random.default_rng(0)
    for size in [*range(1, 70), 1001, 70_001]:
        codes = random_codes(rng, size, dtype)
        assert Tensor.from_codes(codes).tobytes() == packed_bytes(codes)
        memory = fenced(np.frombuffer(packed_bytes(codes), np.uint8))
        t = Tensor.from_bytes(memory, size, dtype)
        oracle.assert_same(t.codes, codes)
        t[...] = codes[::-1]
        assert memory.tobytes() == packed_bytes(codes[::-1].copy())


def test_float4_codes_pack_as_onnx_has_them():
    assert Tensor.from_codes([0.5, 1], "float4_e2m1fn").tobytes() == b"\x21"


@pytest.mark.parametrize("dtype", [*PACKED, "int8"])
@pytest.mark.parametrize(
    "blocks",
    [{}, {"axis": 1}, {"block": 8}, {"block": (3, 5)}, {"block": (16, 64)}, {"block": [None]}],
)
def test_views_read_and_write_the_right_elements(dtype, blocks):
    rng = np.random.default_rng(1)
    for _ in range(12):
        t = nc.quantize(rng.standard_normal((3, 7, 37), np.float32), dtype, **blocks)
        real, order = np.asarray(t), rng.permutation(3).tolist()
        subscript = random_subscript(rng, t.transpose(order).shape)
        part, expected = t.transpose(order)[subscript], real.transpose(order)[subscript]
        np.testing.assert_array_equal(np.asarray(part), expected)
        if expected.ndim and expected.size:
            last = tuple(size - 1 for size in expected.shape)
            assert part[last] == expected[last]
            np.testing.assert_array_equal(np.asarray(pickle.loads(pickle.dumps(part))), expected)
            part[...] = expected[...] = 0
            np.testing.assert_array_equal(np.asarray(t), real)


@pytest.mark.parametrize("dtype", PACKED)
def test_threads_never_tear_a_shared_byte(dtype, set_threads):
    set_threads(8)
    codes = random_codes(np.random.default_rng(2), (20_001, 7), dtype)
    for _ in range(5):
        t = Tensor.zeros(codes.shape, dtype)
        t[:, 1::2], t[:, ::2] = codes[:, 1::2], codes[:, ::2]
        assert t.tobytes() == packed_bytes(codes)


def test_views_report_their_layout():
    t = Tensor.zeros((4, 6), "int4")
    assert t[1:, ::-2].layout == nc.Layout((3, 3), (6, -2))
    assert t.T.layout == t.transpose(1, 0).layout == nc.Layout((6, 4), (1, 6))
    assert t[..., 0].shape == (4,)


def test_codes_and_buffers_are_shared():
    codes, buffer = np.zeros((2, 3), np.int16).T, bytearray(2)
    Tensor.from_codes(codes, scale=2)[2, 1] = 8
    Tensor.from_bytes(buffer, 4, "uint4")[3] = 9
    assert (codes[2, 1], buffer) == (4, b"\x00\x90")
    assert np.shares_memory(np.asarray(Tensor.from_codes(codes)), codes)
    assert not np.shares_memory(np.array(Tensor.from_codes(codes)), codes)


def test_codes_of_another_byte_order_are_stored_little_endian():
    assert Tensor.from_codes(np.array([1, 2], ">i2")).tobytes() == b"\x01\x00\x02\x00"


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint4", {"axis": 0}),
        ("uint8", {"mode": "range"}),
        ("e2m1", {"mode": "range"}),
        ("int8", {"block": (None,)}),
        ("e4m3", {"block": (2, 16)}),
        *((recipe, {}) for recipe in ("mxfp6", "mxint8", "nvfp4", "binary")),
    ],
)
def test_the_public_parts_and_a_pickle_each_rebuild_a_tensor(dtype, options):
    t = nc.quantize(
        np.random.default_rng(3).standard_normal((3, 5, 70), np.float32) + 9, dtype, **options
    )
    parts = {
        name: getattr(t, name) for name in ("scale", "zero_point", "global_scale", "axis", "block")
    }
    for copy in (Tensor.from_codes(t.codes, t.dtype, **parts), pickle.loads(pickle.dumps(t))):
        assert (copy.tobytes(), repr(copy)) == (t.tobytes(), repr(t))
        np.testing.assert_array_equal(np.asarray(copy), np.asarray(t), strict=True)


def test_scales_are_read_only():
    t = nc.quantize(np.ones(3, np.float32), "mxint8")
    assert not any(part.flags.writeable for part in (t.scale, t.zero_point, t.global_scale))


def test_empty_and_long_shapes():
    assert np.asarray(Tensor.zeros((3, 0, 5), "int4", scale=1)).shape == (3, 0, 5)
    assert Tensor.zeros((), "int4")[()] == 0
    long = Tensor.zeros(70_000, "int2")
    long[69_999] = -2
    assert (len(long), long[69_999], long[4_463]) == (70_000, -2, 0)


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        ({"scale": 0}, "scale must be a finite float32 above 0, but is 0"),
        ({"scale": 1e-60}, "scale must be a finite float32 above 0"),
        ({"scale": [1, -1], "axis": 0}, "but is -1 at index 1"),
        ({"scale": np.nan}, "scale must be a finite"),
        ({"scale": [1, 2]}, r"takes a scale of the shape \(\)"),
        (
            {"scale": [1, 2], "axis": 1},
            r"takes a scale of the shape \(3,\), but this one has \(2,\)",
        ),
        ({"scale": 1, "zero_point": 8}, "zero_point must be within the range of int4"),
        ({"scale": 1, "axis": 2}, "axis 2 does not exist"),
        ({"scale": 1, "block": 0}, "at least 1"),
        ({"scale": 1, "block": (1, 2, 3)}, "at most 2 sizes"),
        ({"scale": 1, "axis": np.array([0, 1])}, "axis must be whole"),
        ({"scale": 1, "block": (1, (2, 3))}, "must be whole"),
        ({"zero_point": 1}, "Give scale= too"),
    ],
)
def test_bad_scales_are_refused_by_name(scales, message):
    with pytest.raises(nc.Error, match=message):
        Tensor.zeros((2, 3), "int4", **scales)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda t: t[2, 0], "Index 2 is out of bounds for axis 0 of size 2"),
        (lambda t: t.__setitem__((0, -4), 1), "Index -4 is out of bounds"),
        (lambda t: t[0, 0, 0], "takes 2 indices"),
        (lambda t: t[:, [0, 1]], "whole numbers, slices"),
        (lambda t: t[0.5], "whole numbers, slices"),
        (lambda t: t.transpose(0, 0), "each of the 2 axes once"),
        (lambda t: Tensor.from_bytes(b"ab", 2, "int8").__setitem__(0, 1), "read-only"),
        (lambda t: Tensor.from_bytes(b"ab", 5, "int4"), "takes 3 bytes, but the buffer has 2"),
        (lambda t: Tensor.from_codes([1, 8], "int4"), "index 1 is 8"),
        (lambda t: Tensor.from_codes([0.3], "e4m3"), "use cast or quantize"),
        (lambda t: Tensor([1, 2]), "from_codes"),
    ],
)
def test_bad_use_is_refused_by_name(action, message):
    with pytest.raises(nc.Error, match=message):
        action(Tensor.zeros((2, 3), "int4"))


def test_equality_and_truth_are_by_value():
    t = nc.Tensor.from_codes([0, 2], "int4", scale=0.5)
    assert (t == nc.Tensor.from_codes([0, 1], "int8")).tolist() == [True, True]
    assert (t != 1).tolist() == [True, False]
    assert [bool(t[:1]), bool(t[1:])] == [False, True]
    with pytest.raises(nc.Error, match="neither true nor false"):
        bool(t)
    with pytest.raises(TypeError):
        hash(t)
