import dataclasses
from dataclasses import astuple

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.commands.opening import open_source
from narrowcast.commands.steps.moments import Statistics, statistics
from narrowcast.drivers.threads import Driver
from narrowcast.files.read_options import ReadOptions


@pytest.mark.usefixtures("small_chunks")
def test_each_tensor_of_a_file_is_measured_by_its_real_values(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 99))
    late = np.where(np.arange(40)[:, None] < 30, np.nan, 1e9 + values)
    quantized = nc.quantize(np.float32(values), "uint4", block=32)
    path = tmp_path / "m.safetensors"
    nc.save(path, {"late": late, "quantized": quantized, "empty": values[:0]})
    found = statistics(open_source(path, ReadOptions()).picked, Driver())
    assert found["empty"] == Statistics()
    for name, reals in (("late", late[30:]), ("quantized", np.asarray(quantized, np.float64))):
        counts = np.count_nonzero(reals == 0), values.size - reals.size, 0
        expected = (*counts, reals.min(), reals.max(), reals.mean(), (reals - reals[0, 0]).std())
        assert dataclasses.astuple(found[name]) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("unit", [np.float32(1), 1e-200, 1e200])
def test_vectors_get_their_lengths_and_counts_of_zero_and_nan_rows(tmp_path, unit):
    rows = np.float32([[3, 4], [np.nan, np.inf], [5, -12], [np.inf, 1], [np.nan, 0]])
    nc.save(tmp_path / "a.npz", {"x": rows * np.array(unit), "ids": np.ones((5, 2), int)})
    x, ids = nc.info(tmp_path / "a.npz", stats=True).tensors
    assert astuple(x.rows) == pytest.approx(
        (5 * unit, 13 * unit, 9 * unit, 0, 2, 1), rel=1e-12, abs=0
    )
    assert ids.rows is None
    nc.save(tmp_path / "b.npy", np.int8([[0, 0], [0, 2], [0, 0]]))
    assert str(nc.info(tmp_path / "b.npy", stats=True)).split()[-5:-2] == ["2", "0.6667", "2"]
