"""What a quantized tensor is made of, and the recipes that go by name."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from narrowcast.dtypes import BINARY, DTYPES, E8M0, FLOAT32, INT8, DType
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling, grid_shape

Mode = Literal["symmetric", "asymmetric", "range"]
ScaleRule = Literal["floor", "rceil", "even"]
Method = Literal[Mode, ScaleRule, "nested", "given"]
"""How scales are found. `nested` is `symmetric`, rounded to a narrow float under a global scale."""

MODES: tuple[Mode, ...] = get_args(Mode)
SCALE_RULES: tuple[ScaleRule, ...] = get_args(ScaleRule)

# An MXINT8 code is a fixed-point number with this many bits after the point.
MXINT8_FRACTION_BITS = 6


class Recipe(NamedTuple):
    codes: DType
    method: Method
    scaling: Scaling[DType] | None
    """The block, and the type of each part."""

    @property
    def ends(self) -> int:
        """How many extremes a block's scale needs: the largest magnitude, or the high and low."""
        return 2 if self.method in ("asymmetric", "range") else 1

    def form(self, shape: Shape, order: Sequence[int] | None = None) -> Form:
        """Packed codes and their scales, each with no gaps."""
        codes = Form.dense(self.codes, shape, order, packs=True)
        if self.scaling is None:
            return codes
        grid = grid_shape(shape, self.scaling.block)
        parts = self.scaling.map(lambda dtype: Form.dense(dtype, grid, order))
        if self.scaling.global_scale:
            parts = parts._replace(global_scale=Form.dense(self.scaling.global_scale, ()))
        return codes._replace(scaling=parts)


def _microscaled(codes: str) -> Recipe:
    return Recipe(DTYPES[codes], "floor", Scaling((32,), E8M0))


# The block is that of a vector. A tensor has it along one axis.
RECIPES = {
    "mxfp8": _microscaled("float8_e4m3fn"),
    "mxfp8_e5m2": _microscaled("float8_e5m2"),
    "mxfp6": _microscaled("float6_e2m3fn"),
    "mxfp6_e3m2": _microscaled("float6_e3m2fn"),
    "mxfp4": _microscaled("float4_e2m1fn"),
    "mxint8": Recipe(INT8, "floor", Scaling((32,), E8M0, global_scale=FLOAT32)),
    "nvfp4": Recipe(
        DTYPES["float4_e2m1fn"],
        "nested",
        Scaling((16,), DTYPES["float8_e4m3fn"], global_scale=FLOAT32),
    ),
    "binary": Recipe(BINARY, "given", None),
}
