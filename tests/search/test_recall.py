import numpy as np
import pytest

import narrowcast as nc


def test_it_is_the_share_of_the_first_k_in_any_order():
    found, truth = [[3, 1, 9], [4, -1, -1]], [[1, 2, 3, 9], [6, 4, 5, 7]]
    assert [nc.recall(found, truth, k) for k in (1, 2, 3, None)] == [0, 2 / 4, 3 / 6, 3 / 6]
    assert nc.recall(np.array(found).astype("u4"), truth) == 3 / 6


@pytest.mark.parametrize(
    ("distances", "expected"),
    [
        ([0, 1, 1, 1], 1),
        ([0, 1, 1 + 5e-7, 1 + 9e-7], 1),
        ([0, 1, 1 + 7e-7, 1 + 14e-7], 0.5),
        ([1, 1, 2, 2], 0),
        ([9, 5, 5, 4], 0.5),
    ],
)
def test_ties_are_those_within_a_millionth_of_the_kth(distances, expected):
    assert nc.recall([[12, 13]], [[10, 11, 12, 13]], distances=[distances]) == expected


def test_a_search_s_own_distances_tell_its_ties():
    truth = nc.neighbors([[0], [1], [1], [2]], [[0]], 4)
    assert (nc.recall([[0, 2]], truth), nc.recall([[0, 2]], truth.ids)) == (1, 0.5)


@pytest.mark.parametrize(
    ("found", "truth", "message"),
    [
        ([[1, 1]], [[1, 2]], "Row 0 of found has the id 1, more than once"),
        ([[1, -2]], [[1, 2]], "negative"),
        ([[1, 2]], [[1, -1]], "of truth has the id -1"),
        ([[0.5, 2]], [[1, 2]], "integers, but holds float64"),
        ([[1, 2]], [[1, 2], [3, 4]], "answers 1 queries, but truth 2"),
        ([[1, 2]], [[1]], "truth has 1. Give k=1"),
    ],
)
def test_ids_that_cannot_be_right_are_refused(found, truth, message):
    with pytest.raises(nc.Error, match=message):
        nc.recall(found, truth)
