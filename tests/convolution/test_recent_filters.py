import numpy as np

import narrowcast as nc


def test_filters_that_are_changed_in_place_are_new():
    x, weight = np.ones((1, 200, 1), np.int8), np.ones((1, 200, 1), np.int8)[:, ::-1]
    bias = np.zeros(1, np.int32)
    assert [nc.conv(x, weight, bias).item() for _ in range(2)] == [200, 200]
    weight[0, 0] = 3
    assert nc.conv(x, weight, bias).item() == 202
    bias[0] = 10
    assert nc.conv(x, weight, bias).item() == 212


def test_filters_with_other_scales_are_new():
    x, codes = np.ones((1, 8, 1), np.int8), np.ones((1, 8, 1), np.int8)
    for scale, zero_point, expected in [(1, 0, 8), (2, 0, 16), (2, -1, 32)]:
        weight = nc.Tensor.from_codes(codes, scale=scale, zero_point=zero_point)
        assert nc.conv(x, weight, output_scale=1).codes.item() == expected


def test_what_is_remembered_does_not_read_the_array_that_it_came_from():
    first, second = np.ones((2, 1, 8, 1), np.int8)
    codes = np.full((1, 8, 1), 5, np.uint8)
    assert nc.conv(nc.Tensor.from_codes(codes, scale=1, zero_point=0), first).codes.item() == 40
    first[:] = 0
    assert nc.conv(nc.Tensor.from_codes(codes, scale=1, zero_point=2), second).codes.item() == 24
