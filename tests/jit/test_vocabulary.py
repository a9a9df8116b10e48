"""The words that kernels are written in, each against NumPy or Python, on every target."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from narrowcast import jit
from narrowcast.jit import F32, F64, I8, I32, I64, U8, Variable, arithmetic, lanes
from narrowcast.jit.dot import PAIRS, Dot
from tests.jit.native import evaluate, run
from tests.support.memory import fenced

pytestmark = pytest.mark.usefixtures("uncached", "target")

RELATIONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
AWKWARD = [0.5, -0.5, 1.5, 2.5, -2.5, -0.0, 0.49999997, 8388607.5, 2**24 + 2, -1e30, 1e-40, 3]


def integers(dtype, count=32, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, count, dtype)
    values[seed : seed + 2] = limits.min, limits.max
    return values


def check(found, expected):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert_array_equal(ours, theirs, f"formula {number}")
        if ours.dtype.kind == "f":
            assert_array_equal(
                np.signbit(ours) | np.isnan(ours), np.signbit(theirs) | np.isnan(ours)
            )


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integer_operators_wrap_and_follow_the_sign(dtype):
    def formulas(a, b):
        bitwise = [a & b, a | b, a ^ b, ~a, a << 3, a >> 3]
        return [a + b, a - b, a * b, 7 - a, -a, *bitwise, *(holds(a, b) for holds in RELATIONS)]

    a, b = integers(dtype), integers(dtype, seed=1)
    b[-1] = a[-1]
    check(evaluate(formulas, a, b), formulas(a, b))


def test_integer_division_rounds_toward_zero():
    found = evaluate(
        lambda a: [a // 2, a % 2, arithmetic.ceil_divide(abs(a), 4)], np.int32([7, -7])
    )
    check(found, [[3, -3], [1, -1], [2, 2]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_operators_are_ieee_and_never_rearranged(dtype):
    def formulas(a, b):
        return [a + b - b, a * b + a, a / b, 1 / a, -a, abs(a), *(r(a, b) for r in RELATIONS)]

    a = dtype([*AWKWARD, np.nan, np.inf, -np.inf, 0.1])
    with np.errstate(all="ignore"):
        check(evaluate(formulas, a, np.roll(a, 5)), formulas(a, np.roll(a, 5)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_takes_ties_to_even_and_keeps_the_sign_of_zero(dtype):
    a = dtype([*AWKWARD, np.nan, np.inf, -np.inf, 2**52 - 0.5])
    found = evaluate(lambda a: [arithmetic.nearest(a), arithmetic.floor(a), a.is_finite()], a)
    check(found, [np.rint(a), np.floor(a), np.isfinite(a)])
    check(evaluate(lambda a: [arithmetic.nearest_integer(a)], a[:8]), [np.rint(a[:8])])


def test_extremes_give_the_second_for_nan_and_clamp_gives_the_low_end():
    def formulas(a, b):
        return [jit.minimum(a, b), jit.maximum(a, b), arithmetic.clamp(a, 0, 2)]

    found = evaluate(formulas, np.float32([np.nan, 1, 5, -1]), np.float32([4, np.nan, 3, 3]))
    check(found, [[4, np.nan, 3, -1], [4, np.nan, 5, 3], [0, 1, 2, 0]])


def test_conversions_wrap_or_saturate_as_named():
    def formulas(a):
        limited = [arithmetic.saturate(a, lane) for lane in (I8, U8)]
        return [a.to(I8), a.to(I64), a.to(F32), a.view(U8), arithmetic.swap_bytes(a), *limited]

    a = integers(np.int32) >> np.arange(32, dtype=np.int32)
    converted = [a.astype(dtype) for dtype in (np.int8, np.int64, np.float32)]
    limited = [a.clip(-128, 127), a.clip(0, 255)]
    check(evaluate(formulas, a), [*converted, a.view(np.uint8), a.byteswap(), *limited])


def test_lanes_are_picked_joined_and_folded():
    def formulas(a, b):
        moved = [a[::-1], a[[3, 3, 0]], lanes.interleave(a, b), lanes.concatenate([a, b])]
        return [
            *moved,
            lanes.fold(a, operator.add),
            lanes.count_lanes(a > 4),
            lanes.any_lane(a > 15),
        ]

    a, b = np.arange(32, dtype=np.int32).reshape(2, 16)
    moved = [a[::-1], [3, 3, 0], np.stack([a, b], 1).ravel(), np.arange(32)]
    check(evaluate(formulas, a, b), [*moved, [120], [11], [0]])


@pytest.mark.parametrize(("dtype", "side"), [(np.uint8, 16), (np.uint32, 8), (np.uint64, 2)])
def test_a_square_is_transposed(dtype, side):
    square = np.arange(side * side, dtype=dtype).reshape(side, side)
    check(evaluate(lambda a: lanes.transpose(lanes.split(a, side)), square), square.T)


def test_dot_products_of_narrow_integers_never_saturate(target):
    for dot in {PAIRS, Dot.of_bytes(target)}:
        count = target.vector_bytes // dot.weights.bytes
        inputs, weights = (
            integers(f"{'i' if lane.kind == 'signed' else 'u'}{lane.bytes}", count)
            for lane in (dot.inputs, dot.weights)
        )
        inputs[-4:], weights[-4:] = inputs.max(), weights.max()
        sums = np.arange(count // dot.depth, dtype=np.int32)
        products = (inputs.astype(np.int32) * weights).reshape(-1, dot.depth)

        def formulas(sums, inputs, weights, dot=dot):
            return [dot.accumulate(sums, inputs.view(I32), weights.view(I32))]

        check(evaluate(formulas, sums, inputs, weights), [sums + products.sum(1, np.int32)])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_a_partial_load_or_store_touches_nothing_past_its_count(dtype):
    source, loaded = fenced(np.arange(1, 17, dtype=dtype)), np.ones((17, 16), dtype)
    stored = fenced(np.zeros((17, 16), dtype))

    def define(_, source, loaded, stored):
        for count in jit.loop(17):
            (loaded + 16 * count).store((source + (16 - count)).load(16, count))
            (stored + 16 * count).store(source.load(16), count)

    run(define, source, loaded, stored)
    assert_array_equal(loaded, [[*source[16 - n :], *[0] * (16 - n)] for n in range(17)])
    assert_array_equal(stored, [[*source[:n], *[0] * (16 - n)] for n in range(17)])


def test_loops_branches_and_variables_act_as_pythons_do():
    def define(_, numbers, steps):
        for at in jit.loop(1, 8, 2):
            number = Variable(numbers[at])
            with jit.loop_while(lambda: number.value != 1):  # noqa: B023
                is_odd = (number.value & 1) == 1
                with jit.when(is_odd):
                    number.value = 3 * number.value + 1
                with jit.when(~is_odd):
                    number.value >>= 1
                steps[at] += 1
        for at in jit.loop(5, 5):
            steps[at] = -1
        for at in jit.repeat(0, 3, 2):
            steps[at] = -2
        return 7

    steps = np.zeros(8, np.int64)
    assert run(define, np.int64([0, 1, 0, 6, 0, 27, 0, 8]), steps) == 7
    assert steps.tolist() == [-2, 0, -2, 8, 0, 111, 0, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: [a + a.to(F64)], "Types differ"),
        (lambda a: [a + a[:2]], "2 lanes cannot meet 4"),
        (lambda a: [a if a > 0 else -a], "use `when` or `select`"),
    ],
)
def test_a_mistake_is_refused_while_the_kernel_is_built(mistake, message):
    with pytest.raises(TypeError, match=message):
        evaluate(mistake, np.ones(4, np.float32))
