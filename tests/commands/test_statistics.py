import dataclasses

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
