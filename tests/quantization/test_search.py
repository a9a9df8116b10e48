"""The scale search, judged by the error of the decoded values and by a brute-force search."""

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.jit import settings
from narrowcast.operand import chunking
from narrowcast.quantization.searching import pieces

RNG = np.random.default_rng(0)
X = RNG.standard_t(5, (70, 203)).astype(np.float32)
IMPORTANCE = RNG.lognormal(0, 1.5, 203).astype(np.float32)

CASES = [
    ("int4", {"block": 32}),
    ("int4", {"block": 32, "scale_dtype": "bfloat16"}),
    ("int4", {"block": (16, 48)}),
    ("int4", {"block": 7, "axis": 0}),
    ("int4", {"axis": 0}),
    ("int4", {}),
    ("uint4", {"block": 32, "scale_dtype": "float16"}),
    ("uint2", {"block": 32, "mode": "range"}),
    ("int8", {"block": 32}),
    ("float8_e4m3fn", {"block": 32, "mode": "asymmetric"}),
    ("nvfp4", {}),
    ("mxfp4", {}),
    ("nf4", {}),
]
LARGE_CASES = [
    ("int4", {}),
    ("int4", {"block": (None, 100)}),
    ("uint4", {"axis": 0}),
    ("uint4", {"mode": "range"}),
]


@pytest.fixture
def _large_blocks(monkeypatch):
    monkeypatch.setattr(pieces, "LARGEST_BLOCK", 100)
    monkeypatch.setattr(pieces, "PIECE", 64)
    settings.set_target(None)  # Forgets the calls that were prepared under other limits.
    yield
    settings.set_target(None)


def errors(x, q, importance=1):
    return importance * (np.asarray(q, np.float64) - x) ** 2


def by_block(squares, q):
    for axis, side in enumerate(q.operand.scaling.block):
        starts = range(0, squares.shape[axis], side or squares.shape[axis])
        squares = np.add.reduceat(squares, starts, axis)
    return squares


def gain_db(x, dtype, **options):
    plain, searched = (nc.quantize(x, dtype, search=each, **options) for each in (False, True))
    return 10 * np.log10(errors(x, plain).sum() / errors(x, searched).sum())


def assert_same(first, second):
    assert first.tobytes() == second.tobytes()
    assert first.scale.tobytes() == second.scale.tobytes()
    assert first.zero_point.tobytes() == second.zero_point.tobytes()


def check_never_worse(dtype, options, importance):
    plain = nc.quantize(X, dtype, search=False, **options)
    searched = nc.quantize(X, dtype, search=True, importance=importance, **options)
    weights = 1 if importance is None else importance
    before, after = (by_block(errors(X, q, weights), q) for q in (plain, searched))
    assert (after <= before).all()
    assert after.sum() < 0.97 * before.sum()
    assert (searched.scale.astype(np.float32) > 0).all()


@pytest.mark.parametrize(("dtype", "options"), CASES)
def test_no_block_gets_worse_and_the_whole_gets_better(dtype, options):
    check_never_worse(dtype, options, None)
    if options.get("block") != 7:
        check_never_worse(dtype, options, IMPORTANCE)


@pytest.mark.usefixtures("_large_blocks")
@pytest.mark.parametrize(("dtype", "options"), LARGE_CASES)
def test_no_large_block_gets_worse(dtype, options):
    check_never_worse(dtype, options, None)
    check_never_worse(dtype, options, IMPORTANCE)


def test_the_gains_of_four_bits():
    normal = np.random.default_rng(1).standard_normal((100, 256), np.float32)
    assert gain_db(normal, "int4", block=32) > 0.9
    assert gain_db(normal, "nvfp4") > 1.1
    assert nc.quantize(X, "int4", block=32, search=True).codes.min() == -8


def least_errors(blocks, weights):
    """For int4, the least error of each row under any of 1,500 scales."""
    scales = abs(blocks).max(1)[:, None, None] / np.geomspace(5, 60, 1500)[:, None]
    rounded = np.clip(np.rint(blocks[:, None] / scales), -8, 7) * scales
    return (weights * (rounded - blocks[:, None]) ** 2).sum(2).min(1)


@pytest.mark.parametrize("width", [32, 203])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_it_comes_close_to_brute_force(width, is_weighted):
    x, weights = X[:20, :width], IMPORTANCE[:width] if is_weighted else np.ones(width)
    q = nc.quantize(x, "int4", axis=0, importance=weights)
    assert errors(x, q, weights).sum() < 1.02 * least_errors(x, weights).sum()


@pytest.mark.usefixtures("_large_blocks")
def test_a_large_block_comes_close_to_brute_force():
    q = nc.quantize(X[:20], "int4", search=True)
    assert errors(X[:20], q).sum() < 1.01 * least_errors(X[:20].reshape(1, -1), 1).sum()


def test_each_expert_has_its_own_importance():
    stack, importance = (
        X[:60].reshape(3, 20, 203),
        np.stack([IMPORTANCE, IMPORTANCE[::-1], 0 * X[0]]),
    )
    q = nc.quantize(stack, "int4", block=32, importance=importance)
    for expert, own in enumerate([IMPORTANCE, IMPORTANCE[::-1], np.ones(203)]):
        assert_same(q[expert], nc.quantize(stack[expert], "int4", block=32, importance=own))


@pytest.mark.parametrize(("dtype", "options"), [CASES[0], CASES[6], CASES[12]])
def test_every_cpu_finds_the_same_scales(target, dtype, options):
    q = nc.quantize(X, dtype, importance=IMPORTANCE, **options)
    settings.set_target(None)
    assert_same(q, nc.quantize(X, dtype, importance=IMPORTANCE, **options))


def test_neither_the_layout_nor_the_input_type_matters():
    narrow = X.astype(ml_dtypes.bfloat16)
    expected = nc.quantize(narrow.astype(np.float32), "int4", block=32, search=True)
    for same in (narrow, np.asfortranarray(narrow.astype(np.float32)), narrow.astype(">f4")):
        assert_same(nc.quantize(same, "int4", block=32, search=True), expected)


def check_file(folder, monkeypatch, dtype, options):
    expected = nc.quantize(X, dtype, importance=IMPORTANCE, **options)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 600)
    np.save(folder / "x.npy", X)
    out = folder / "q.safetensors"
    nc.quantize_file(folder / "x.npy", out, dtype, importance=IMPORTANCE, **options)
    assert_same(nc.load(out), expected)


@pytest.mark.parametrize(("dtype", "options"), [CASES[at] for at in (1, 2, 4, 5, 6, 10)])
def test_a_file_in_small_chunks_gets_the_same_bits(tmp_path, monkeypatch, dtype, options):
    check_file(tmp_path, monkeypatch, dtype, options)


@pytest.mark.usefixtures("_large_blocks")
@pytest.mark.parametrize(("dtype", "options"), LARGE_CASES[:3])
def test_large_blocks_in_small_chunks_get_the_same_bits(tmp_path, monkeypatch, dtype, options):
    check_file(tmp_path, monkeypatch, dtype, options)


def awkward_blocks():
    outlier, top = np.r_[1e4, X[0, :31]], np.finfo(np.float32).max
    rows = [0 * outlier, 0 * outlier + 3, 0 * outlier - 0.1, outlier, outlier * 1e30]
    return np.float32([*rows, outlier * 1e-42, np.linspace(-1, 1, 32) * top])


@pytest.mark.parametrize(("dtype", "options"), [CASES[at] for at in (0, 1, 7, 8, 10, 11, 12)])
def test_awkward_blocks_stay_finite_and_get_no_worse(dtype, options):
    x = awkward_blocks()
    plain, searched = (nc.quantize(x, dtype, search=each, **options) for each in (False, True))
    assert np.isfinite(nc.cast(searched, "float32")).all()
    assert not np.asarray(searched)[0].any()
    assert (errors(x, searched).sum(1) <= errors(x, plain).sum(1) * (1 + 1e-6)).all()


@pytest.mark.parametrize("shape", [(), (1,), (0, 5), (3, 0)])
def test_tiny_tensors(shape):
    x = np.full(shape, 2.5, np.float32)
    np.testing.assert_allclose(np.asarray(nc.quantize(x, "int4", search=True)), x, 1e-6)


def test_nan_is_refused_with_its_index():
    with pytest.raises(nc.Error, match=r"nan \(at index \[?1"):
        nc.quantize(np.float32([1, np.nan]), "int4", search=True)


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.bfloat16])
def test_codes_are_chosen_against_the_stored_scale(stored):
    q = nc.quantize(X, "int8", axis=0, scale_dtype=stored)
    scale = (abs(X).max(1) / np.float32(127)).astype(stored)
    assert q.scale.dtype == stored
    np.testing.assert_array_equal(q.scale, scale)
    np.testing.assert_array_equal(
        q.codes, np.clip(np.rint(X / np.float32(scale)[:, None]), -128, 127)
    )


@pytest.mark.parametrize("mode", ["symmetric", "asymmetric", "range"])
@pytest.mark.parametrize("size", [1e-5, 1e5])
def test_float16_scales_serve_values_outside_its_normal_range(mode, size):
    x = X[:, :32] * np.float32(size)
    q = nc.quantize(x, "int8", axis=0, mode=mode, scale_dtype="float16")
    assert (abs(np.asarray(q) - x) <= 0.63 * np.float32(q.scale)[:, None]).all()


@pytest.mark.parametrize("options", [{}, {"block": 32}, {"block": 32, "search": True}])
@pytest.mark.parametrize(("size", "message"), [(1e6, "bfloat16"), (1e-10, "all would be zero")])
def test_data_out_of_the_reach_of_float16_scales_is_refused(size, message, options):
    with pytest.raises(nc.Error, match=message):
        nc.quantize(X * np.float32(size), "int4", scale_dtype="float16", **options)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("int4", {"search": True, "percentile": 99}, "leave out percentile"),
        ("int4", {"search": True, "scale": 1}, "are given, so leave out search"),
        ("int4", {"search": True, "rounding": "up"}, "leave out rounding"),
        ("int4", {"search": "yes"}, "True or False"),
        ("mxfp4", {"search": True, "scale_rule": "even"}, "leave out scale_rule"),
        ("binary", {"search": True}, "no scales"),
        ("int4", {"search": False, "importance": IMPORTANCE}, "leave out importance"),
        ("int4", {"axis": 1, "importance": IMPORTANCE}, "one column"),
        ("int4", {"importance": IMPORTANCE[:70]}, "each index of the last axis"),
        ("int4", {"importance": -IMPORTANCE}, "not negative"),
        ("int4", {"importance": IMPORTANCE * np.nan}, "finite"),
        ("int4", {"scale_dtype": "int8"}, "float16"),
        ("int4", {"scale_dtype": "float16", "scale": 1}, "leave out scale_dtype"),
        ("int32", {"scale_dtype": "float16"}, "wider"),
        ("nvfp4", {"scale_dtype": "float16"}, "has float8_e4m3fn scales"),
    ],
)
def test_an_option_that_cannot_act_is_refused(dtype, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize(X, dtype, **options)


@pytest.mark.parametrize(("dtype", "options"), [*CASES[:3], *CASES[4:9], ("nf4", {})])
@pytest.mark.parametrize("importance", [None, IMPORTANCE[:192]])
def test_rows_that_are_searched_where_they_lie_get_the_same_result(dtype, options, importance):
    view = X[:19, :192]
    dense, strided = (
        nc.quantize(x, dtype, search=True, importance=importance, **options)
        for x in (view.copy(), view)
    )
    assert np.array_equal(dense.codes, strided.codes)
    assert np.array_equal(np.asarray(dense), np.asarray(strided))
