"""NumPy's rules for the shapes of a matrix product, and the type of its result."""

import math
from typing import NamedTuple

import numpy as np

from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.walk.transfer import real_dtype


class ProductShape(NamedTuple):
    """A stack of products of `rows` x `depth` by `depth` x `columns`."""

    batch: Shape
    rows: int
    depth: int
    columns: int
    result: Shape
    """Without the axis that a vector lacks."""

    @classmethod
    def of(cls, a: Shape, b: Shape) -> "ProductShape":
        """
        >>> ProductShape.of((5, 1, 2, 3), (4, 3, 7)).result, ProductShape.of((2, 3), (3,)).result
        ((5, 4, 2, 7), (2,))
        """
        shapes = f"a has the shape {a} and b has {b}"
        if not (a and b):
            raise Error(f"A matrix product needs at least one axis on each side, but {shapes}.")
        rows, columns = a[-2:-1], b[-1:] if len(b) > 1 else ()
        if a[-1] != b[-2:][0]:
            advice = " For a weight of outputs x inputs, pass b.T." if a[-1] == b[-1] else ""
            raise Error(f"a's rows must be as long as b's columns, but {shapes}.{advice}")
        try:
            batch = np.broadcast_shapes(a[:-2], b[:-2])
        except ValueError:
            raise Error(f"The axes before the last two must broadcast, but {shapes}.") from None
        return cls(batch, math.prod(rows), a[-1], math.prod(columns), (*batch, *rows, *columns))


def float_result(a: Form, b: Form) -> DType:
    """float64 if a side has such values; else the one float type of 16 bits or more; or float32."""
    reals = [real_dtype(each) if each.scaling else each.dtype for each in (a, b)]
    if FLOAT64 in reals:
        return FLOAT64
    plain = {each.dtype for each in (a, b) if each.dtype.is_float and not each.scaling}
    wide = [dtype for dtype in plain if dtype.bits >= 16]
    return wide[0] if len(wide) == 1 else FLOAT32
