"""What is computed from a `Tensor` that came from PyTorch is PyTorch's."""

import numpy as np
import pytest

import narrowcast as nc

torch = pytest.importorskip("torch")
X = np.random.default_rng(0).standard_normal((4, 32), np.float32)


@pytest.mark.parametrize(
    "options", [{"dtype": "q8_0"}, {"dtype": "int4", "block": 8}, {"dtype": "int8", "center": True}]
)
@pytest.mark.parametrize(
    "compute", [lambda q: nc.cast(q, "float16"), lambda q: q @ q.T, nc.Linear(X), nc.dequantize]
)
def test_the_result_is_of_the_kind_that_was_quantized(options, compute):
    expected = compute(nc.quantize(X, **options))
    found = compute(nc.quantize(torch.from_numpy(X), **options))
    assert (type(expected), type(found)) == (np.ndarray, torch.Tensor)
    np.testing.assert_array_equal(found.numpy(), expected)


def test_exact_sums_keep_their_origin_unless_the_other_side_is_numpy():
    q = nc.quantize(torch.from_numpy(X), "int8")
    assert isinstance((q @ q.T).codes, torch.Tensor)
    assert type(X @ q.T) is np.ndarray
