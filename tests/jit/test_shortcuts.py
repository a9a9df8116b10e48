"""A repeated cast of a NumPy array skips Python, and no caller can tell."""

import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.api import casts
from narrowcast.jit import shortcuts

X = np.arange(-24, 24, dtype=np.float32).reshape(6, 8) + 0.5


@pytest.fixture
def misses(monkeypatch):
    seen, prepare = [], casts.prepare_cast
    monkeypatch.setattr(casts, "prepare_cast", lambda *given: seen.append(given) or prepare(*given))
    nc.cast(X, "float64")  # The process's first cast only makes the built-in function.
    return seen


def lookalikes():
    """Arrays that differ in one respect from another of them."""
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    views = [X, X.T, X[::-1], X[:5], X[:, :7], X[None], X[0, 0, ...], X[:0], X.view(np.int32)]
    return [*views, X.astype(">f4"), unaligned, np.broadcast_to(X[0], X.shape)]


def assert_casts_as_numpy(x, dtype):
    found, wanted = nc.cast(x, dtype), x.astype(dtype)
    assert (type(found), found.dtype, found.shape) == (np.ndarray, wanted.dtype, wanted.shape)
    assert found.tobytes() == wanted.tobytes()
    return found


def test_a_repeat_gives_an_array_like_the_first(misses):
    for x in lookalikes():
        first = assert_casts_as_numpy(x, "float64")
        misses.clear()
        again = assert_casts_as_numpy(x, "float64")
        assert not misses or not x.size
        assert (again.strides, again.flags, again.base) == (first.strides, first.flags, None)


def test_calls_that_share_a_slot_are_told_apart(monkeypatch):
    def keep_everywhere(self, found, x, *options):
        self._slots.fill((*found, x.dtype, *options))

    monkeypatch.setattr(shortcuts.Shortcuts, "keep", keep_everywhere)
    for other in lookalikes():
        for x, dtype in ((X, "float64"), (other, "float64"), (other, "float32")):
            assert_casts_as_numpy(x, dtype)
    for rounding, first in (("up", -23), ("down", -24)):
        assert nc.cast(X, "int8", rounding=rounding)[0, 0] == first


def test_equal_types_and_names_share_a_shortcut(misses):
    nc.cast(X, "float16")
    misses.clear()
    assert_casts_as_numpy(pickle.loads(pickle.dumps(X)), "FLOAT16".lower())
    assert not misses


def test_a_name_that_changes_is_read_again():
    class Name(list):
        def __str__(self):
            return self[0]

    name = Name(["int8"])
    for name[0] in ("int8", "int8", "int16"):
        assert nc.cast(X, name).dtype == name[0]


def test_a_change_of_settings_forgets_shortcuts(misses, set_threads):
    nc.cast(X, "float16")
    set_threads(1)
    misses.clear()
    nc.cast(X, "float16")
    assert misses


def test_a_repeat_still_refuses_a_value():
    nc.cast(X, "int8")
    with pytest.raises(nc.Error, match=r"cannot take nan at index \(0, 0\)"):
        nc.cast(X * np.nan, "int8")


def test_repeats_leak_nothing_and_their_results_are_traced():
    x, dtype = np.ones(10_000, np.float32), np.dtype(np.int8)
    refused = x * np.nan
    nc.cast(x, dtype), nc.cast(x, dtype)
    watched = x, x.dtype, dtype, None
    tracemalloc.start()
    try:
        counts = list(map(sys.getrefcount, watched))
        for _ in range(1000):
            nc.cast(x, dtype)
            assert casts._shortcuts.take(refused, dtype, "nearest_even", "auto") is None
        assert tracemalloc.get_traced_memory()[0] < x.size
        assert list(map(sys.getrefcount, watched)) == pytest.approx(counts, abs=100)
        kept = nc.cast(x, dtype)
        assert tracemalloc.get_traced_memory()[0] >= kept.nbytes
    finally:
        tracemalloc.stop()


def test_a_job_outlives_its_shortcut(set_threads):
    x, wrong = np.arange(200_000, dtype=np.float32), []

    def cast_often():
        wrong.extend(at for at in range(200) if not np.array_equal(nc.cast(x, "int32"), x))

    thread = threading.Thread(target=cast_often)
    thread.start()
    while thread.is_alive():
        set_threads(2)
        thread.join(0.0005)
    assert not wrong
