"""The scanner against Python's own `float` and `int`."""

import random
from decimal import Decimal

import numpy as np
import pytest

from narrowcast.dtypes import FLOAT64, INT64, UINT64
from narrowcast.files.formats.text.dialect import Dialect
from narrowcast.files.formats.text.scanner import PADDING, scan

ONE_COLUMN = Dialect(",", fields=1)


@pytest.fixture(autouse=True)
def leave_any_number(monkeypatch):
    monkeypatch.setattr("narrowcast.files.formats.text.scanner._BYTES_FOR_EACH_LEFT", 1)


def scanned(text, dtype=FLOAT64, dialect=ONE_COLUMN):
    return scan(np.frombuffer(text.encode() + PADDING, np.uint8), dialect, dtype)


def decimals(chance):
    digits = str(chance.randrange(10 ** chance.randrange(1, 22)))
    point = chance.randrange(len(digits) + 1)
    sign = chance.choice(["", "-"])
    yield f"{sign}{digits[:point]}.{digits[point:]}e{chance.randrange(-340, 320)}"
    value = chance.random() * 10.0 ** chance.randrange(-30, 30)
    midpoint = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
    yield from (repr(value), f"{value:.9g}", f"{-value:.18e}", f"{midpoint:.18e}")
    yield f"{2 ** chance.randrange(50, 65) + chance.randrange(-3, 4)}e{chance.randrange(-2, 3)}"
    yield f"0.{2 ** chance.randrange(50, 65) + chance.randrange(-3, 4)}"


def test_every_float_that_it_settles_is_the_nearest(target):
    chance = random.Random(1)
    fields = ["0", "-0.0", "0e999", "9007199254740993", "1e23", "5e-324", ".5", "5."]
    fields += [field for _ in range(4000) for field in decimals(chance)]
    values, left = scanned("\n".join(fields))
    settled = np.setdiff1d(range(len(fields)), [position for position, _, _ in left])
    assert len(settled) > 0.6 * len(fields)
    expected = np.array([float(field) for field in fields])
    assert values[settled, 0].tobytes() == expected[settled].tobytes()


@pytest.mark.parametrize("dtype", [FLOAT64, INT64, UINT64])
def test_what_is_no_plain_number_is_handed_back_by_its_place(dtype):
    fields = ["-", ".", "e5", "1e", "1.2.3", "1 2", "--1", "0x1", "nan", '"1,2"', "9" * 20]
    text = "\n".join(fields)
    assert [text[start:stop] for _, start, stop in scanned(text, dtype).left] == fields


def test_integers_are_exact_or_handed_back():
    text = f"{2**63 - 1}\n{1 - 2**63}\n{2**63}\n{2**64 - 1}\n{2**64}\n1.0"
    for dtype, settled in ((INT64, [0, 1]), (UINT64, [0, 2])):
        values, left = scanned(text, dtype)
        assert sorted({*range(6)} - {position for position, _, _ in left}) == settled
        assert values[settled, 0].tolist() == [int(text.split()[at]) for at in settled]


@pytest.mark.parametrize("line", ["a,1", "a,1,2,3", "#a,1,2", 'a,1,"2', "a,1,"])
def test_a_line_of_another_shape_fails_the_piece(line):
    dialect = Dialect(",", fields=3, wanted=slice(1, 3))
    assert scanned('"x, y", 1 ,"2",\r\n\r\n', dialect=dialect).values.tolist() == [[1, 2]]
    assert scanned(f"a,1,2\n{line}\n", dialect=dialect) is None
