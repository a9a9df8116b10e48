import pickle

import numpy as np
import pytest

import narrowcast as nc

VALUES = np.random.default_rng(0).standard_normal((6, 5, 64)).astype(np.float32)
TENSORS = {
    "plain": lambda: nc.Tensor.from_codes(VALUES.astype(np.int8), "int4"),
    "one scale": lambda: nc.quantize(VALUES, "uint8"),
    "rows": lambda: nc.quantize(VALUES, "uint4", axis=0),
    "columns": lambda: nc.quantize(VALUES, "int4", axis=2),
    "ragged tiles": lambda: nc.quantize(VALUES, "int4", block=(4, 2, 24)),
    "nvfp4": lambda: nc.quantize(VALUES, "nvfp4"),
    "transposed": lambda: nc.quantize(VALUES.transpose(2, 0, 1).copy(), "int4", block=2).transpose(
        1, 2, 0
    ),
    "blocks": lambda: nc.quantize(VALUES, "q4_0"),
}
each_tensor = pytest.mark.parametrize("make", TENSORS.values(), ids=TENSORS)


@each_tensor
def test_reshape_keeps_every_value(make):
    tensor = make()
    for shape in [
        (-1,),
        (30, 64),
        (6, 1, 320),
        (2, 3, 5, 2, 32),
        (5, 6, 64),
        (64, 30, 1),
        (40, 48),
    ]:
        result = tensor.reshape(shape)
        assert np.array_equal(result, np.asarray(tensor).reshape(shape))
        assert np.array_equal(pickle.loads(pickle.dumps(result)), result)
    assert tensor[:0].reshape(3, 0).shape == (3, 0)


@each_tensor
@pytest.mark.parametrize(
    "subscript",
    [
        np.s_[None],
        np.s_[..., None],
        np.s_[1, None, ::2, ..., None],
        np.s_[0, 1, 2, None],
        np.s_[[5, -6, 5]],
        np.s_[[]],
        np.s_[np.uint8([[1, 2], [0, 3]]), 1:, None, 3],
        np.s_[np.arange(6) % 2 == 0],
    ],
    ids=str,
)
def test_new_axes_and_ids_pick_what_numpy_does(make, subscript):
    tensor = make()
    assert np.array_equal(tensor[subscript], np.asarray(tensor)[subscript])


def test_reshape_shares_codes_and_keeps_blocks():
    tensor = nc.quantize(VALUES, "int4", block=32)
    flat = tensor.reshape(-1, 64)
    flat[0, 0] = tensor[None, 0, 0, 1] = 0
    assert (tensor[0, 0, 0], flat[0, 1], flat.block, tensor[None].block) == (0, 0, 32, 32)
    assert (tensor[[1]].dtype, tensor[[1]].block, tensor[[1]].nbytes) == (tensor.dtype, 32, 160)


def test_bad_shapes_and_ids_are_refused():
    tensor = nc.quantize(VALUES, "int4")
    for shape in [(7, -1), (-1, -1), (-2, -960), (0, -1)]:
        with pytest.raises(nc.Error, match="1,920 values"):
            tensor.reshape(shape)
    with pytest.raises(IndexError, match="6"):
        tensor[[0, 6]]
    with pytest.raises(nc.Error, match="whole numbers"):
        tensor[[0.5]]
    with pytest.raises(nc.Error, match="is read by an array"):
        tensor[[0]] = 1
