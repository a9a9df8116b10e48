"""The walk reaches every element once, and no other byte, however the operands lie."""

import itertools
import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.casting import Cast
from narrowcast.codec.tally import Tally
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.space import Access
from narrowcast.walk.tile import body
from narrowcast.walk.walk import Walk
from tests.support.memory import fenced, random_shape, scattered
from tests.support.oracle import assert_same

PAIRS = [("float32", "float16"), ("int8", "float64"), ("float64", "int16"), ("uint16", "uint8")]


def whole_numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


@pytest.mark.parametrize(("source", "dtype"), PAIRS)
def test_any_strides_alignment_and_byte_order(source, dtype, target):
    rng = np.random.default_rng(1)
    for _ in range(60):
        values = np.asarray(whole_numbers(random_shape(rng), source))
        x, _ = scattered(rng, values)
        assert_same(nc.cast(x, dtype), values.astype(dtype))

        out, memory = scattered(rng, np.zeros(values.shape, dtype))
        untouched = memory.copy()
        assert nc.cast(x, dtype, out=out) is out
        np.testing.assert_array_equal(out, values)
        out[...] = 0
        np.testing.assert_array_equal(memory, untouched)


@pytest.mark.parametrize(("source", "dtype"), PAIRS)
@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_past_either_end_is_touched(source, dtype, at_end, target):
    for size in [*range(1, 70), 127, 129, 1000]:
        values = whole_numbers(size, source)
        x, out = fenced(values, at_end=at_end), fenced(np.zeros(size, dtype), at_end=at_end)
        assert_same(nc.cast(x, dtype, out=out), values.astype(dtype))
        for step in (-1, 2, 3, 4):
            spread = slice((size - 1) % step if at_end and step > 0 else None, None, step)
            assert_same(nc.cast(x[spread], dtype), values[spread].astype(dtype))


@pytest.mark.parametrize(("source", "dtype"), PAIRS)
@pytest.mark.parametrize("shape", [(16, 16), (37, 1001), (700, 450), (3, 40_000), (40_000, 3)])
def test_transposes(source, dtype, shape, target):
    x = fenced(whole_numbers(shape, source)).T
    assert_same(nc.cast(x, dtype, out=fenced(np.zeros(x.shape, dtype))), x.astype(dtype))


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_large_output_that_bypasses_the_cache(offset, target):
    x = whole_numbers(2**21 + 77, "int8")
    memory = np.full(len(x) + 8, -1, np.float32)
    nc.cast(x, "float32", out=memory[offset : offset + len(x)])
    np.testing.assert_array_equal(memory, np.concatenate([[-1] * offset, x, [-1] * (8 - offset)]))


def test_a_new_array_keeps_the_memory_order():
    x = np.zeros((4, 5, 6), np.float32).transpose(2, 0, 1)[::2]
    for _ in range(2):
        assert nc.cast(x, "float16").strides == x.astype(np.float16).strides


def test_a_broadcast_input_is_written_out():
    x = np.broadcast_to(np.arange(3.0)[:, None], (2, 3, 50))
    assert_same(nc.cast(x, "float32"), x.astype(np.float32))


@pytest.mark.parametrize(
    "views",
    [
        lambda m: (m, m),
        lambda m: (m[:-1], m[1:]),
        lambda m: (m[::-1], m),
        lambda m: (m.reshape(400, 400).T, m.reshape(400, 400)),
        lambda m: (m.view(np.int8)[: len(m)], m),
    ],
)
def test_out_may_overlap_the_input(views):
    x, out = views(whole_numbers(160_000, "float32"))
    nc.cast(x, "float32", scale=2, out=views(np.zeros(160_000, "f4"))[1])  # This leaves a shortcut.
    expected = x.astype(np.float32) * 2
    assert_same(nc.cast(x, "float32", scale=2, out=out), expected)


def test_out_may_overlap_a_scale():
    x = whole_numbers((300, 300), "float32")
    expected = x * x[0]
    assert_same(nc.cast(x, "float32", scale=x[0], out=x), expected)


def test_chunks_give_the_same_values_and_counts_as_the_whole():
    x = np.random.default_rng(2).standard_normal((50, 41), np.float32)
    job = Cast("int4", scale=np.arange(41), rounding="stochastic", seed=3, is_counted=True)
    whole, pieces = np.zeros((2, 50, 41), job.dtype.numpy)
    expected, tally = job.run(Operand.of(x), Operand.of(whole)), Tally()
    for origin, shape in [((0, 0), (7, 41)), ((7, 0), (43, 13)), ((7, 13), (43, 28))]:
        chunk, remote = Chunk(x.shape, origin, shape), pickle.loads(pickle.dumps(job))
        tally += remote.run(Operand.of(x[chunk.slices]), Operand.of(pieces[chunk.slices]), chunk)
    assert_same(pieces, whole)
    assert tally == expected


def test_the_tally_counts_what_was_lost(target):
    x = np.float32([0, 1e-9, -1e-9, 1, 1e9, np.inf, np.nan] * 11)
    tally = Cast("e4m3", is_counted=True).run(Operand.of(x), Operand.of(nc.cast(x, "e4m3")))
    assert tally == Tally(clipped=22, flushed=22, nonfinite=22, nonzero=44)


def test_no_tile_is_twice_the_largest_that_was_asked_for():
    """A body may keep its tile on the stack."""

    @body
    def is_too_large(tile, *, values):
        return tile.row_count * tile.columns >= 2 * 4096

    for rows, columns in itertools.product((1, 5, 17, 300), (3, 65, 2049, 4095, 4097, 9000)):
        x = np.empty((rows, columns), np.float32)
        for view in (x, x.T, x[:, 1:], x[:, ::2]):
            operands = {"values": Access(Operand.of(view).form)}
            assert not Walk(is_too_large, view.shape, operands, largest_tile=4096).run(view)
