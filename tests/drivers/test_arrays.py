"""Dask arrays give what arrays in memory give, whatever the chunks."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import narrowcast as nc

SHAPE = (37, 101)
VALUES = nc.random(SHAPE, dist=nc.Normal(), seed=1)
CHUNKS = [-1, (10, -1), (7, 33), ((1, 0, 36), (50, 51))]


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
def test_random_gives_the_values_that_it_gives_in_memory(chunks):
    lazy = nc.random(SHAPE, dist=nc.Normal(), seed=1, chunks=chunks)
    assert lazy.chunks == da.from_array(VALUES, chunks).chunks
    assert np.array_equal(lazy.compute(), VALUES)


def test_random_arrays_keep_their_own_values_in_one_graph():
    arrays = [nc.random(99, "bfloat16", seed=seed, chunks=40) for seed in (1, 2, None, None)]
    computed = dask.compute(*arrays)
    assert len({each.tobytes() for each in computed}) == 4
    assert computed[3].tobytes() == arrays[3].compute().tobytes()


def test_a_huge_random_array_is_made_only_where_it_is_read():
    lazy = nc.random(10**9, "int64", nc.Ramp(), chunks=10**6)
    assert lazy[-2:].compute().tolist() == [10**9 - 2, 10**9 - 1]


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
def test_cast_takes_each_block_its_own_noise_and_factors(chunks):
    options = {"bias": VALUES[0], "scale": VALUES[:, :1], "rounding": "stochastic", "seed": 2}
    lazy = nc.cast(da.from_array(VALUES, chunks), "float8_e4m3fn", **options)
    expected = nc.cast(VALUES, "float8_e4m3fn", **options)
    assert lazy.dtype == expected.dtype
    assert lazy.compute().tobytes() == expected.tobytes()


def test_casts_with_other_options_stay_apart_in_one_graph():
    ones = da.ones(4, chunks=2)
    doubled, tripled = dask.compute(*(nc.cast(ones, "int8", scale=scale) for scale in (2, 3)))
    assert (doubled.tolist(), tripled.tolist()) == ([2] * 4, [3] * 4)


def test_cast_is_lazy_and_names_a_refused_value_by_its_place_in_the_whole():
    values = VALUES.copy()
    values[30, 70] = np.nan
    lazy = nc.cast(da.from_array(values, (7, 33)), "int8")
    with pytest.raises(nc.Error, match=r"\(30, 70\)"):
        lazy.compute()


def test_unknown_chunk_sizes_are_refused_only_where_indices_matter():
    whole = da.arange(9.0, chunks=4)
    some = whole[whole > 5]
    assert nc.cast(some, "int8").compute().tolist() == [6, 7, 8]
    with pytest.raises(nc.Error, match="compute_chunk_sizes"):
        nc.cast(some, "int8", rounding="stochastic")
    with pytest.raises(nc.Error, match="compute_chunk_sizes"):
        nc.compare(some, some)


@pytest.mark.parametrize("chunks", [*CHUNKS, (2, 20)], ids=str)
def test_compare_gives_the_same_bits_as_in_memory(chunks):
    actual = VALUES.astype(np.float16)
    expected = nc.compare(actual, VALUES, rtol=1e-4).as_dict()
    for other in (da.from_array(VALUES, (16, 64)), VALUES):
        assert nc.compare(da.from_array(actual, chunks), other, rtol=1e-4).as_dict() == expected


def test_a_quantized_tensor_compares_with_a_dask_array():
    quantized = nc.quantize(VALUES, "mxfp4")
    found = nc.compare(quantized, da.from_array(VALUES, (20, 64)))
    assert found.as_dict() == nc.compare(quantized, VALUES).as_dict()


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty_arrays_work(shape):
    lazy = nc.cast(nc.random(shape, seed=3, chunks=-1), "float16")
    nc.assert_close(lazy, nc.random(shape, seed=3))


@pytest.mark.parametrize(
    "call",
    [
        lambda: nc.random(9, dist=lambda: 1, chunks=3),
        lambda: nc.random(999, "int8", nc.Distinct(), chunks=3),
        lambda: nc.random(9, chunks=(3, 3, "x")),
        lambda: nc.cast(da.ones(4), "float16", out=np.empty(4, np.float16)),
        lambda: nc.cast(da.ones(4), "float16", bias=np.ones(3)),
        lambda: nc.cast(da.ones(4, dtype=complex), "float16"),
        lambda: nc.compare(da.ones(4), da.ones(5)),
        lambda: nc.fill(da.ones(4)),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_computed(call):
    with pytest.raises(nc.Error):
        call()


def test_the_work_runs_in_other_processes():
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        lazy = nc.random(SHAPE, dist=nc.Normal(), seed=1, chunks=(20, 60))
        found = nc.compare(nc.cast(lazy, "float16"), VALUES)
    assert found.as_dict() == nc.compare(VALUES.astype(np.float16), VALUES).as_dict()
