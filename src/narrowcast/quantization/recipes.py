"""What a quantized tensor is made of, and the recipes that go by name."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.block_types import BLOCK_TYPES
from narrowcast.dtypes import BINARY, DTYPES, E8M0, FLOAT32, NF4, DType
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling, grid_shape
from narrowcast.quantization.methods import Method
from narrowcast.quantization.methods.affine import Symmetric
from narrowcast.quantization.methods.microscaling import MXINT8_FRACTION_BITS, PowerOfTwo
from narrowcast.quantization.methods.two_level import TwoLevel


class Recipe(NamedTuple):
    name: str
    """A key of `RECIPES`, a mode, or "given"."""
    codes: DType
    method: Method | None = None
    """None if the scales are given, or there are none."""
    scaling: Scaling[DType] | None = None
    """The block, and the type of each part."""
    global_scale: float | None = None
    """Its value, if the format fixes one."""
    is_searched: bool = False
    """Whether its scales are searched for unless the caller says not."""

    def form(self, shape: Shape, order: Sequence[int] | None = None) -> Form:
        """Packed codes and their scales, each with no gaps."""
        return _form(self.codes, self.scaling, shape, None if order is None else tuple(order))


@functools.lru_cache
def _form(dtype: DType, scaling: Scaling[DType] | None, shape: Shape, order: Shape | None) -> Form:
    codes = Form.dense(dtype, shape, order, packs=True)
    if scaling is None:
        return codes
    grid = grid_shape(shape, scaling.block)
    parts = scaling.map(lambda part: Form.dense(part, grid, order))
    if scaling.global_scale:
        parts = parts._replace(global_scale=Form.dense(scaling.global_scale, ()))
    return codes._replace(scaling=parts)


# A row gives the block of a vector. A tensor has it along one axis.
_MX = Scaling((32,), E8M0)
_NVFP4 = Scaling((16,), DTYPES["float8_e4m3fn"], global_scale=FLOAT32)
_MXINT8 = _MX._replace(global_scale=FLOAT32)
_ROWS = (
    Recipe("mxfp8", DTYPES["float8_e4m3fn"], PowerOfTwo(), _MX),
    Recipe("mxfp8_e5m2", DTYPES["float8_e5m2"], PowerOfTwo(), _MX),
    Recipe("mxfp6", DTYPES["float6_e2m3fn"], PowerOfTwo(), _MX),
    Recipe("mxfp6_e3m2", DTYPES["float6_e3m2fn"], PowerOfTwo(), _MX),
    Recipe("mxfp4", DTYPES["float4_e2m1fn"], PowerOfTwo(), _MX),
    Recipe("mxint8", DTYPES["int8"], PowerOfTwo(), _MXINT8, 2.0**-MXINT8_FRACTION_BITS),
    Recipe("nvfp4", DTYPES["float4_e2m1fn"], TwoLevel(), _NVFP4),
    Recipe("nf4", NF4, Symmetric(), Scaling((64,), FLOAT32), is_searched=True),
    Recipe("binary", BINARY),
    *(Recipe(name, dtype) for name, dtype in BLOCK_TYPES.items()),
)
RECIPES = {row.name: row for row in _ROWS}
