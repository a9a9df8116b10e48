"""A kept call does what a first call would, whatever came before it."""

import gc
import weakref

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.tensor.calls import admit, prepared, single_use

X = np.arange(16, dtype=np.float32).reshape(4, 4)


def recorder(mark=lambda call: call):
    seen = []

    @prepared("x")
    def prepare(x, option):
        seen.append(option)
        return mark(lambda: option)

    return lambda option, x=X: prepare(admit(x)[0], option)(), seen


def test_options_that_are_equal_but_not_the_same_get_their_own_calls():
    call, seen = recorder()
    options = [1, 1.0, True, np.int8(1), np.float32(1), 0.0, -0.0, (1, 2), (1.0, 2), [1, 2], "1"]
    for option in options * 2:
        assert repr(call(option)) == repr(option)
    assert len(seen) == len(options)


def test_an_option_that_changes_in_place_is_read_again():
    call, seen = recorder()
    for option in ([0], np.zeros(1), np.zeros(10_000)):
        call(option)
        option[0] = 1
        call(option)
    assert len(seen) == 6


def test_a_call_is_kept_for_one_form_until_the_settings_change(set_threads):
    call, seen = recorder()
    for x in (X, X.copy(), X.T, X.astype(">f4"), X.T):
        call(None, x)
    assert len(seen) == 3
    set_threads(1)
    call(None)
    assert len(seen) == 4


def test_a_call_for_single_use_is_not_kept():
    call, seen = recorder(single_use)
    assert [call(1), call(1)] == seen


def test_no_array_is_kept_alive():
    x, out = X.copy(), np.empty((4, 4), np.int8)
    base = nc.quantize(x, "int8")
    nc.cast(x, "int8", scale=x, out=out), nc.quantize(x, like=base), nc.fill(x), nc.compare(x, out)
    references = list(map(weakref.ref, (x, out, base)))
    del x, out, base
    gc.collect()
    assert [each() for each in references] == [None] * 3


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda value: nc.quantize(X, "int8", axis=value), 1, 1.0),
        (lambda value: nc.quantize(X, "int8", axis=value), 1, True),
        (lambda value: nc.quantize(X, "int8", block=value), 1, True),
        (lambda value: nc.quantize(X, "int8", block=value), (2, 2), (2, 2.0)),
        (lambda value: nc.random(value), (1, 2), (1.0, 2)),
        (lambda value: nc.random(2, seed=value), 1, 1.0),
        (lambda value: nc.cast(X, "int8", scale=value), 2.0, 1e300),
        (lambda value: nc.cast(X, "int8", scale=value), 2.0, np.float32("nan")),
        (lambda value: nc.cast(X, "int8", seed=value), None, 1),
        (lambda value: nc.cast(X, "int8", scale=2, seed=value), None, 1),
        (lambda value: nc.compare(X, X, atol=value), 1, 1 + 0j),
    ],
)
def test_a_bad_option_is_refused_before_and_after_a_good_one(call, good, bad):
    for _ in range(2):
        with pytest.raises(nc.Error):
            call(bad)
        call(good)


@pytest.mark.parametrize(
    "write",
    [
        nc.fill,
        lambda out: nc.cast(X, "float32", out=out),
        lambda out: nc.conv(X[None], X[..., None], out=out[None]),
    ],
)
def test_every_output_is_checked(write):
    out = X.copy()
    write(out)
    out.flags.writeable = False
    with pytest.raises(nc.Error, match="read-only"):
        write(out)
    with pytest.raises(nc.Error, match="overlaps itself"):
        write(np.lib.stride_tricks.as_strided(X.copy(), strides=(4, 4)))


def test_an_overlap_is_noticed_after_a_call_without_one():
    line = np.arange(1001, dtype=np.float32)
    nc.cast(line[:-1], "float32", out=np.empty(1000, np.float32))
    nc.cast(line[:-1], "float32", out=line[1:])
    assert line[1:].tolist() == list(range(1000))


@pytest.mark.parametrize("function", [nc.cast, lambda *a, **k: nc.quantize(*a, **k).codes])
def test_each_call_without_a_seed_draws_its_own(function):
    halves = np.full(200, 0.5, np.float32)
    draws = [function(halves, "int8", scale=1, rounding="stochastic") for _ in range(3)]
    assert len({each.tobytes() for each in draws}) == 3


def test_a_list_or_an_array_is_keyed_by_what_it_holds_now():
    seen = []
    find = prepared()(lambda *options: seen.append(repr(options)) or (lambda text=seen[-1]: text))
    sides, scales = [1, 1], np.zeros(2)
    for _ in range(2):
        for first in (1, 1.0, True, 2):
            for zero in (0.0, -0.0):
                sides[0], scales[0] = first, zero
                for options in ((sides, zero), (tuple(sides), zero), (first, scales), ([sides], 0)):
                    assert find(*options)() == repr(options)
    count = len(seen)
    find(sides, 0.0), find(2, scales)
    assert len(seen) == count


@pytest.mark.parametrize("dtype", [object, str, bytes])
def test_an_array_that_holds_no_numbers_is_refused_by_name(dtype):
    with pytest.raises(nc.Error, match="x must hold floats, booleans or integers"):
        nc.cast(np.array([1, 2], dtype), "float32")
