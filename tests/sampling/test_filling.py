"""An element depends on its row-major index alone, and what cannot be met is refused at once."""

import fractions
import itertools
import math
import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.sampling import Filler
from tests.support import memory

DISTS = [nc.Normal(), nc.Integers(-9, 1000), nc.Cycle([1, 2, 3.5]), nc.Distinct()]


@pytest.mark.parametrize("dist", DISTS, ids=lambda dist: type(dist).__name__)
def test_any_view_gets_what_a_contiguous_array_would(dist):
    rng = np.random.default_rng(0)
    for seed in range(40):
        shape = memory.random_shape(rng)
        view, _ = memory.scattered(rng, np.zeros(shape, np.float32))
        assert nc.fill(view, dist, seed=seed) is view
        assert np.array_equal(view, nc.random(shape, "float32", dist, seed=seed))


def test_the_gaps_of_a_view_are_untouched(target):
    whole = np.full((9, 75), 7, np.float32)
    nc.fill(whole[::2, 1:70], nc.Normal(), seed=1)
    expected = np.full((9, 75), 7, np.float32)
    expected[::2, 1:70] = nc.random((5, 69), dist=nc.Normal(), seed=1)
    assert np.array_equal(whole, expected)


def test_nothing_is_written_past_the_end(target):
    for count in (1, 31, 33, 100):
        fenced = memory.fenced(np.zeros(count, np.int8))
        assert np.array_equal(nc.fill(fenced, seed=2), nc.random(100, "int8", seed=2)[:count])


def test_threads_and_chunks_change_nothing(set_threads):
    set_threads(1)
    whole = nc.random((301, 503), dist=nc.Normal(), seed=3)
    set_threads(3)
    assert np.array_equal(nc.random((301, 503), dist=nc.Normal(), seed=3), whole)
    filler = pickle.loads(pickle.dumps(Filler(nc.Normal(), seed=3)))
    for origin in itertools.product((0, 7), range(4)):
        chunk, part = Chunk(whole.shape, origin, (5, 200)), np.empty((5, 200), np.float32)
        filler.run(Operand.of(part), chunk)
        assert np.array_equal(part, whole[chunk.slices])


def test_empty_and_scalar_shapes_work():
    assert nc.random((3, 0, 5), dist=lambda: 1 / 0).shape == (3, 0, 5)
    assert nc.random([0], dist=nc.NonZero(nc.Normal())).shape == (0,)
    assert nc.random((), seed=4) == nc.random(9, seed=4)[0]


def test_a_pytorch_tensor_is_filled_in_place():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(7, 5, dtype=torch.bfloat16).T
    for seed in (5, 6):
        before = tensor._version
        nc.fill(tensor, nc.Normal(), seed=seed)
        assert tensor.tolist() == nc.random((5, 7), "bfloat16", nc.Normal(), seed=seed).tolist()
        assert tensor._version > before


@pytest.mark.parametrize("dtype", ["int4", "float6_e2m3fn"])
def test_a_packed_view_leaves_its_neighbours_in_the_same_byte(dtype):
    tensor = nc.fill(nc.Tensor.zeros((5, 41), dtype), nc.Constant(1))
    nc.fill(tensor[:, 1::3], nc.Normal(0, 3), seed=6)
    expected = np.ones((5, 41))
    expected[:, 1::3] = nc.random((5, 14), dtype, nc.Normal(0, 3), seed=6)
    assert np.array_equal(np.asarray(tensor, np.float64), expected)


def test_values_go_through_the_scales_and_saturate():
    scales = np.float32([[0.01, 0.5], [0.1, 1e-3]])
    tensor = nc.Tensor.zeros((2, 50), "uint8", scale=scales, zero_point=100, block=32)
    nc.fill(tensor, nc.Normal(), seed=7)
    steps = nc.random((2, 50), dist=nc.Normal(), seed=7) / scales.repeat(32, 1)[:, :50]
    assert np.array_equal(tensor.codes, np.clip(np.rint(steps) + 100, 0, 255))


def test_uniform_nonzero_and_sparse_mean_real_values_under_scales():
    tensor = nc.Tensor.zeros((3, 999), "uint8", scale=[0.1, 0.25, 0.3], zero_point=9, axis=0)
    values = np.asarray(nc.fill(tensor, nc.Uniform(0.04, 1), seed=8))
    assert 0.04 <= values.min() <= values.max() < 1
    assert np.asarray(nc.fill(tensor, nc.NonZero(nc.Normal(0, 0.3)), seed=8)).all()
    assert set(nc.fill(tensor, nc.Sparse(nc.Constant(1e9), 0.5), seed=8).codes.flat) == {9, 255}
    assert np.array_equal(nc.fill(tensor, seed=8).codes, nc.random((3, 999), "uint8", seed=8))


@pytest.mark.parametrize("recipe", ["mxfp4", "nvfp4", "binary"])
def test_a_recipe_keeps_its_scales_and_takes_back_its_own_values(recipe):
    tensor = nc.quantize(nc.random((4, 64), dist=nc.Normal(), seed=9), recipe)
    values = np.asarray(tensor).copy()
    nc.fill(tensor, nc.Constant(-1))
    assert np.array_equal(np.asarray(nc.fill(tensor, nc.Cycle(values))), values)


def test_a_function_is_called_once_for_each_element_in_row_major_order():
    counter, target = itertools.count(), np.zeros((300, 401), np.int32).T
    nc.fill(target, counter.__next__)
    assert np.array_equal(target, np.arange(target.size).reshape(target.shape))
    assert next(counter) == target.size


def test_a_function_may_give_any_kind_of_number():
    numbers = [True, np.float16(2.5), fractions.Fraction(7, 2), 300, -(10**40), np.uint8(9)]
    assert nc.random(6, "int8", iter(numbers).__next__).tolist() == [1, 2, 4, 127, -128, 9]
    late = itertools.chain([1] * 70_000, [2**64 - 1])
    assert nc.random(70_001, "uint64", late.__next__)[-1] == 2**64 - 1


@pytest.mark.parametrize(
    ("dtype", "dist", "message"),
    [
        ("int8", nc.Distinct(), "needs 300 different values, but int8 has only 256"),
        ("float32", nc.NonZero(nc.Constant(0)), "gives none"),
        ("int8", nc.NonZero(nc.Normal(0, 0.01)), "not zero in int8"),
        ("int8", nc.NonZero(nc.Uniform(0, 1)), "gives none"),
        ("int8", nc.NonZero(nc.Bernoulli(0)), "gives none"),
        ("int8", nc.NonZero(nc.Sparse(nc.Normal(), 0)), "nothing but zeros"),
        ("int8", nc.Uniform(0.2, 0.8), "int8 has no value there"),
        ("uint8", nc.Uniform(-5, 0), "uint8 has no value there"),
        ("float8_e4m3fn", nc.Uniform(500, 600), "no value there"),
        ("bfloat16", nc.Uniform(1.001, 1.002), "no value there"),
        ("float8_e8m0fnu", nc.Sparse(nc.Constant(1), 0.5), "has a zero"),
        ("int8", nc.Cycle([1, math.nan]), "element 1 is NaN"),
        ("int64", nc.Ramp(0, 2**60), "counts exactly in 64 bits"),
        ("float32", lambda: "1", "value 0 must be a real number"),
        ("float32", lambda: 1j, "must be a real number"),
        ("float32", nc.Normal, r"Call it, as in Normal\(...\)"),
        ("float32", 0.5, "must be a distribution"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_a_type_cannot_meet_is_refused_before_anything_is_written(dtype, dist, message):
    target = np.ones(300, nc.dtype(dtype).numpy)
    with pytest.raises(nc.Error, match=message):
        nc.fill(target, dist, seed=1)
    assert (target == 1).all()


def test_a_refusal_does_not_wait_for_memory():
    with pytest.raises(nc.Error, match="Distinct needs"):
        nc.random(2**50, "float32", nc.Distinct())


@pytest.mark.parametrize(
    "dist", [nc.Uniform(1, 2), nc.NonZero(nc.Normal()), nc.Distinct()], ids=lambda d: str(d)[:7]
)
def test_one_scale_that_cannot_meet_a_distribution_refuses_the_whole_tensor(dist):
    tensor = nc.Tensor.zeros((2, 9), "int8", scale=[0.1, 100], axis=0)
    with pytest.raises(nc.Error, match="scale"):
        nc.fill(tensor, dist, seed=1)
    assert not tensor.codes.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nc.Uniform(1, 1),
        lambda: nc.Uniform(0, math.inf),
        lambda: nc.Normal(0, -1),
        lambda: nc.Normal("0"),
        lambda: nc.Integers(3, 3),
        lambda: nc.Integers(0, 1.5),
        lambda: nc.Integers(-1, 2**64),
        lambda: nc.Bernoulli(1.5),
        lambda: nc.Sparse(nc.Normal(), math.nan),
        lambda: nc.Cycle([]),
        lambda: nc.Cycle([2**60 + 1, 0.5]),
        lambda: nc.Constant([1, 2]),
        lambda: nc.random(-1),
        lambda: nc.random(3, nc.Normal()),
        lambda: nc.random(3, seed=-1),
        lambda: nc.random(3, seed=1.5),
        lambda: nc.random(3, rounding="closest"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(make):
    with pytest.raises(nc.Error):
        make()


def test_a_target_that_cannot_be_written_is_refused_even_after_one_like_it_was():
    frozen = nc.fill(np.zeros(8, np.float32))
    frozen.flags.writeable = False
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(8, np.float32), (4, 4), (4, 4))
    for target, message in ((frozen, "read-only"), (overlapping, "overlap|share"), ([0.0], "list")):
        with pytest.raises(nc.Error, match=message):
            nc.fill(target)
