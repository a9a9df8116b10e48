"""The text that is written, against Python's `repr` and NumPy's shortest digits."""

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same


def hard_floats(dtype):
    """Random bits, short decimals, and each power of two and of ten with its neighbours."""
    info, chance = np.finfo(dtype), np.random.default_rng(1)
    with np.errstate(all="ignore"):
        twos = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))
        tens = [float(f"{digits}e{power}") for digits in (1, 5, 123) for power in range(-324, 309)]
        edges = np.concatenate([twos, tens, np.arange(2000) / 8]).astype(dtype)
        near = [np.nextafter(edges, dtype(0)), edges, np.nextafter(edges, dtype(np.inf))]
    tiny = np.arange(300, dtype=f"u{info.bits // 8}").view(dtype)
    return np.concatenate([*near, -edges, tiny, np.frombuffer(chance.bytes(80_000), dtype)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_has_its_shortest_digits_as_python_spells_them(tmp_path, dtype):
    values = hard_floats(dtype)
    nc.save(tmp_path / "a.csv", values)
    expected = [repr(float(digits)) for digits in values.astype(str)]
    assert (tmp_path / "a.csv").read_text().split() == expected


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("float16", ".txt"), ("float32", ".csv"), ("float64", ".tsv")]
)
def test_floats_read_back_to_the_same_bits(tmp_path, monkeypatch, dtype, suffix):
    monkeypatch.setattr("narrowcast.files.formats.text.writing._VALUES_A_CHUNK", 40)
    values = np.frombuffer(np.random.default_rng(1).bytes(8 * 700), dtype).reshape(-1, 50).copy()
    values[np.isnan(values)] = np.nan
    values[0, :7] = [-0.0, 1, 60000, np.inf, -np.inf, np.nan, 7.0385307e-26]
    path = tmp_path / f"a{suffix}"
    nc.save(path, values)
    assert_same(nc.load(path, dtype=dtype), values)
    assert_same(np.loadtxt(path, delimiter="," if suffix == ".csv" else None).astype(dtype), values)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.array([[65, -128], [0, 127]], np.int8), "65,-128\n0,127\n"),
        (np.array([[0.1, 1], [-0.0, 2.5]], np.float32), "0.1,1.0\n-0.0,2.5\n"),
        (np.array([[2**64 - 1], [0]], np.uint64), "18446744073709551615\n0\n"),
        (np.array([[-(2**63), 10**18]]), "-9223372036854775808,1000000000000000000\n"),
        (np.array([[True, False]]), "1,0\n"),
    ],
)
def test_numbers_are_written_plainly(tmp_path, values, text):
    nc.save(tmp_path / "a.csv", values)
    assert (tmp_path / "a.csv").read_text() == text
    assert_same(nc.load(tmp_path / "a.csv").astype(values.dtype), values)
