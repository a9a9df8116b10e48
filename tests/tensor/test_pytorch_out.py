"""What is made from a PyTorch tensor gives PyTorch tensors back."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc

torch = pytest.importorskip("torch")

VALUES = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)
X = torch.from_numpy(VALUES)
RECIPES = [("int8", {"axis": 0}), ("uint4", {"block": 32}), ("e4m3", {})]
RECIPES += [(name, {}) for name in ("mxfp4", "nvfp4", "binary", "q8_0")]


def assert_same(ours, array):
    assert isinstance(ours, torch.Tensor)
    assert ours.double().tolist() == array.astype(np.float64).tolist()


@pytest.mark.parametrize(("dtype", "options"), RECIPES)
def test_every_part_is_pytorchs_and_has_the_same_values(dtype, options):
    ours, plain = (nc.quantize(x, dtype, **options) for x in (X, VALUES))
    assert_same(nc.dequantize(ours), nc.dequantize(plain))
    for part in ("codes", "scale", "zero_point", "global_scale"):
        if getattr(plain, part) is not None:
            assert type(getattr(plain, part)) is np.ndarray
            assert_same(getattr(ours, part), getattr(plain, part))
    assert (type(np.asarray(ours)), repr(ours)) == (np.ndarray, repr(plain))


@pytest.mark.parametrize("dtype", ["int8", "q8_0"])
def test_views_copies_and_pickles_remember(dtype):
    q = nc.quantize(X, dtype)
    derived = [q[1:], q[::-1], q.T, q[[2, 0]], q[None], q.reshape(8, 32), nc.quantize(q, "int8")]
    for each in [*derived, pickle.loads(pickle.dumps(q)), pickle.loads(pickle.dumps(q.T))]:
        assert_same(nc.dequantize(each), np.asarray(each))
    assert nc.dequantize(q, torch.bfloat16).dtype is torch.bfloat16


def test_codes_are_shared_and_scales_are_not():
    q = nc.quantize(X, "int8", scale=0.5)
    q.codes[0, 0] = 6
    q.scale.fill_(9)
    assert q[0, 0] == 3
    assert_same(q[::-1].codes, q.codes.numpy()[::-1])


def test_tensors_from_casts_and_codes():
    assert nc.cast(X, "int4").codes.dtype is torch.int8
    assert nc.dequantize(nc.Tensor.from_codes(torch.tensor([1, 2]), scale=0.5)).tolist() == [0.5, 1]
    weight, bias = nc.quantize_layer(X, X[:, 0], 0.1)
    assert (weight.codes.dtype, bias.codes.dtype) == (torch.int8, torch.int32)


def test_compare_takes_tensors_that_need_gradients():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert nc.compare(x * 2, x).max_abs == 2
    nc.assert_close(x, [1, 2])


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float64"])
def test_fake_quantize_keeps_the_kind_and_the_type(name):
    values, expected = [[14, 5.5, -3.25], [0.875, 0.2, 0]], [[14, 6, -4], [0.875, 0.25, 0]]
    array = np.array(values, getattr(ml_dtypes, name, name))
    tensor = torch.tensor(values, dtype=getattr(torch, name))
    for x in (array, tensor, nc.Tensor.from_codes(array)):
        found = nc.fake_quantize(x, "int4", axis=0)
        assert (type(found), found.dtype) == (type(x), x.dtype)
        nc.assert_close(found, expected, atol=0)


def test_a_gradient_passes_straight_through_fake_quantize():
    x = X.clone().requires_grad_()
    found = nc.fake_quantize(x, "int8")
    assert_same(found.detach(), nc.fake_quantize(VALUES, "int8"))
    found.mul_(X).sum().backward()
    assert torch.equal(x.grad, X)


def test_fake_quantize_refuses_what_is_quantized():
    with pytest.raises(nc.Error, match="Dequantize it first"):
        nc.fake_quantize(nc.quantize(VALUES, "int8"), "int8")
