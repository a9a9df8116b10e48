import numpy as np
import pytest

from narrowcast.commands.layers import verdicts
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import make_sample
from narrowcast.tensor import Tensor

LAYER = Layer("", (6, 4, 21, 9), (6, 2, 3, 2), (2, 1), ((9, 8), (0, 1)), (2, 1), groups=2)


def right_output(sample):
    return Tensor.from_codes(sample.conv()(sample.x)).codes.copy()


@pytest.fixture
def sampled(monkeypatch):
    """The layer counts as huge, and is cut into bands of two rows."""
    monkeypatch.setattr(verdicts, "PIECE_OUTPUTS", 2 * 6 * 9)
    monkeypatch.setattr(verdicts, "SAMPLE_MULTIPLIES", 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int8", "uint8"])
def test_right_outputs_are_accepted_in_every_piece(dtype, sampled):
    sample = make_sample(LAYER, dtype, activation="relu6")
    (verdict,) = verdicts.judge(sample, {"alone": right_output(sample)}).values()
    assert str(verdict) == "Accept"


@pytest.mark.parametrize(
    ("dtype", "change"),
    [("float32", 1e-3), ("float32", np.nan), ("float32", -np.inf), ("float16", 0.02), ("int8", 1)],
)
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (3, 2, 7, 4), (5, 5, 16, 8)])
def test_a_planted_error_is_caught_and_named_even_outside_the_sample(dtype, change, place, sampled):
    sample = make_sample(LAYER, dtype)
    right, wrong = right_output(sample), right_output(sample)
    wrong[place] += change
    found = verdicts.judge(sample, {"first": wrong, "second": right})
    assert [str(each) for each in found.values()] == ["Wrong Answer", "Accept"]
    assert found["first"].is_sampled
    assert found["first"].worst.position == place


def test_an_error_that_all_share_is_caught_on_the_borders(sampled):
    sample = make_sample(LAYER)
    wrong = right_output(sample)
    wrong[-1, 0, 0, 0] += 1
    assert not any(
        each.is_right for each in verdicts.judge(sample, {"a": wrong, "b": wrong}).values()
    )
