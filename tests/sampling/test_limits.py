import numpy as np
import pytest

import narrowcast as nc


def test_a_ramp_may_cross_all_of_float64():
    assert nc.random(3, "float64", nc.Ramp(-1.5e308, 1e308)).tolist() == pytest.approx(
        [-1.5e308, -5e307, 5e307]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nc.random(2**62), r"over 2\^63 bytes"),
        (lambda: nc.random((1,) * 70), "at most 64 axes"),
        (lambda: nc.random(5, chunks=-2), "chunks=-2"),
        (lambda: nc.Constant(np.str_("a")), "must be a real number"),
        (lambda: nc.compare([1], [1], atol=10**400), r"under 2\^1023"),
    ],
)
def test_what_is_past_a_limit_is_refused_by_name(call, message):
    with pytest.raises(nc.Error, match=message):
        call()
