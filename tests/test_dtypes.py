import pickle

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.support import oracle


@pytest.mark.parametrize("name", [*oracle.FLOATS, *oracle.INTEGERS])
def test_limits_agree_with_ml_dtypes(name):
    ours, theirs = nc.dtype(name), oracle.info(name)
    number = float if name in oracle.FLOATS else int
    assert (ours.name, ours.bits) == (name, theirs.bits)
    assert (ours.min, ours.max) == (number(theirs.min), number(theirs.max))
    if number is float:
        assert (ours.eps, ours.smallest_subnormal) == (
            float(theirs.eps),
            float(theirs.smallest_subnormal),
        )


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("BF16", "bfloat16"),
        ("fp16", "float16"),
        ("f32", "float32"),
        ("double", "float64"),
        ("e4m3", "float8_e4m3fn"),
        ("fp8_e5m2", "float8_e5m2"),
        ("u8", "uint8"),
        ("torch.int64", "int64"),
        (np.float16, "float16"),
        (np.dtype(">i4"), "int32"),
        (ml_dtypes.int4, "int4"),
    ],
)
def test_usual_spellings_find_the_one_record(spelling, name):
    assert nc.dtype(spelling) is nc.dtype(name) is pickle.loads(pickle.dumps(nc.dtype(name)))


@pytest.mark.parametrize(
    "spelling", ["fp8", "float", "float128", None, ml_dtypes.float8_e4m3, np.complex64]
)
def test_an_unknown_or_ambiguous_type_is_refused(spelling):
    with pytest.raises(nc.Error, match=r"float8_e4m3fn|float32"):
        nc.dtype(spelling)


def test_a_record_is_frozen():
    with pytest.raises(AttributeError):
        nc.dtype("int8").bits = 7
