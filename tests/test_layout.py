import numpy as np
import pytest

import narrowcast as nc


def test_offsets_are_row_major_by_default():
    layout = nc.Layout((2, 3, 4))
    assert (layout.strides, layout.ndim, layout.size) == ((12, 4, 1), 3, 24)
    assert [layout.offset(index) for index in np.ndindex(2, 3, 4)] == list(range(24))
    assert layout.offset((-1, -1, -1)) == 23


def test_sizes_are_64_bit_and_may_be_zero():
    assert nc.Layout((3, 0, 5)).size == 0
    assert nc.Layout(()).size == 1
    assert nc.Layout((70_000, 70_000)).offset((69_999, 69_999)) == 70_000**2 - 1


def test_contiguity_ignores_axes_that_never_move():
    assert nc.Layout((2, 1, 3), (3, 99, 1)).is_contiguous
    assert not nc.Layout((2, 3), (1, 2)).is_contiguous


def test_layouts_compare_by_value():
    assert len({nc.Layout([2, 3]), nc.Layout((2, 3), (3, 1)), nc.Layout((2, 3), (1, 2))}) == 2


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: nc.Layout((2, -1)), "negative"),
        (lambda: nc.Layout((2.5,)), "whole numbers"),
        (lambda: nc.Layout((2**32, 2**32)), r"2\^63"),
        (lambda: nc.Layout((2, 3), (1,)), "one stride for each axis"),
        (lambda: nc.Layout((2, 3)).offset((0, 3)), "out of bounds for axis 1"),
        (lambda: nc.Layout((2, 3)).offset(0), "takes 2 indices"),
    ],
)
def test_bad_use_is_refused_by_name(action, message):
    with pytest.raises(nc.Error, match=message):
        action()
