"""A golden case for a matrix product of narrow floats, such as FP8 or MXFP4."""

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.casting import Cast
from narrowcast.commands.layers.cases import Case
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import INPUT, WEIGHT, check_size, draw
from narrowcast.dtypes import FLOAT32, FLOAT64
from narrowcast.errors import check_choice
from narrowcast.linear import allowed_error
from narrowcast.operand.operand import Operand
from narrowcast.quantization import RECIPES, QuantizeOptions, plan_quantizer
from narrowcast.sampling import Integers, Normal
from narrowcast.tensor import Tensor

_FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_BLOCKED = tuple(name for name in RECIPES if name.startswith(("mx", "nv")))
_PLAIN = ("float32", "float16", "bfloat16")
FORMATS = (*_FP8, *_BLOCKED, *_PLAIN)
_BLOCK = 16


def read_format(keyword: str, given: object) -> str:
    name = given.strip().lower() if isinstance(given, str) else None
    return check_choice(
        option(keyword), name if name in RECIPES else dtypes.dtype(given).name, FORMATS
    )


def product_case(layer: Layer, input_format: str, weight_format: str, seed: int) -> Case:
    """`input @ weights.T`, so that both have their blocks along the axis that is summed."""
    check_size(layer, FLOAT64)
    x = _matrix(layer.input_shape[:2], input_format, seed, INPUT)
    weights = _matrix(layer.weight_shape[:2], weight_format, seed, WEIGHT)
    left, right = (Cast(FLOAT64)(each) for each in (x, weights))
    exact = left @ right.T
    output = exact.astype(np.float32)
    allowed = Cast(FLOAT32, rounding="up")(allowed_error(left, right.T) + abs(output - exact))
    arrays = {"input": x, "weights": weights, "output": output, "allowed_error": allowed}
    return Case(arrays, "NC, with OI weights")


def _matrix(shape: tuple[int, int], format: str, seed: int, stream: int) -> Tensor:
    """Blocks differ in size by powers of two, so that one under another's scale shows."""
    rows, columns = shape
    exponents = draw(seed, stream + 2, (rows, -(-columns // _BLOCK)), "int8", Integers(-2, 3))
    values = draw(seed, stream, shape, "float32", Normal())
    values = np.ldexp(values, exponents.repeat(_BLOCK, 1)[:, :columns])
    if format in _PLAIN:
        return Tensor.from_codes(Cast(format)(values))
    return Tensor(plan_quantizer(QuantizeOptions(format), shape, FLOAT32)(Operand.of(values)))
