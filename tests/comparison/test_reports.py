"""What a kernel's author gives to a comparison, and reads when it fails."""

import numpy as np
import pytest

import narrowcast as nc


@pytest.mark.parametrize("limit_shape", [(37, 45), (45,), (37, 1)])
def test_an_array_as_atol_limits_each_element(limit_shape):
    rng = np.random.default_rng(0)
    actual, expected = rng.normal(size=(2, 37, 45)).astype("f4")
    atol = rng.uniform(0, 3, limit_shape)
    found = nc.compare(actual, expected, atol=atol, rtol=0.5)
    fails = abs(actual.astype("f8") - expected) > atol + 0.5 * abs(expected)
    assert found.mismatches == fails.sum() > 0
    assert fails[found.worst_index]
    assert "atol=an array" in str(found)
    assert "would pass" not in str(found)
    nc.assert_close(actual, expected, atol=abs(actual.astype("f8") - expected))


@pytest.mark.parametrize("atol", [[1.0, -1.0], [np.nan, 1.0], [1.0, 1.0, 1.0]])
def test_a_bad_array_as_atol_is_refused(atol):
    with pytest.raises(nc.Error, match="atol"):
        nc.compare(np.ones(2), np.ones(2), atol=atol)


@pytest.mark.parametrize(
    ("shape", "wrong", "sentence"),
    [
        ((64, 32), np.s_[:, 31], "All 64 are in column 31."),
        (
            (900, 700),
            np.s_[800:, 690:],
            "All 1,000 are in rows 800 to 899, and in columns 690 to 699.",
        ),
        ((1, 9, 9, 5), np.s_[:, :, ::8], "All 90 are at indices 0 and 8 of axis 2."),
        ((100,), np.s_[93:], "All 7 are at indices 93 to 99."),
    ],
)
def test_the_report_says_where_the_failures_lie(shape, wrong, sentence, tmp_path):
    expected = np.ones(shape, np.float32)
    actual = expected.copy()
    actual[wrong] = 9
    report = str(nc.compare(actual, expected))
    assert sentence in report
    assert "would pass" not in report
    np.save(tmp_path / "a.npy", actual)
    np.save(tmp_path / "b.npy", expected)
    assert str(nc.compare_files(tmp_path / "a.npy", tmp_path / "b.npy")) == report


def test_scattered_failures_are_given_no_place():
    assert "are in" not in str(nc.compare(np.eye(9, dtype="f4"), np.zeros((9, 9), "f4")))


def test_codes_are_shown_as_codes_after_the_callers_message():
    actual, expected = (
        nc.Tensor.from_codes(np.int8([3, code]), scale=0.5, zero_point=2) for code in (41, 40)
    )
    with pytest.raises(AssertionError, match=r"^layer 3\n1 of 2 .* \(exact equality\)") as failure:
        nc.assert_close(actual, expected, msg="layer 3")
    assert "actual code 41 (19.5), expected code 40 (19)" in str(failure.value)
    assert "would pass with ulps=1" in str(failure.value)
    assert "actual code 41 (19.5), expected 19.0" in str(nc.compare(actual, np.float32([0.5, 19])))


def test_integers_are_said_to_be_compared_exactly():
    assert "fail (exact equality)" in str(nc.compare(np.int8([1, 2]), np.int8([1, 3])))
    assert "pass (exact equality)" in str(nc.compare(np.int8([1, 2]), np.int8([1, 2])))


def test_a_function_as_the_message_is_given_the_report():
    with pytest.raises(AssertionError, match=r"^layer 3: 1 of 2 values"):
        nc.assert_close([1, 2], [1, 3], msg=lambda report: f"layer 3: {report}")
