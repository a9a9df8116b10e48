"""From the options of `quantize` to a `Quantizer`. Contradictory options are refused."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import BFLOAT16, BINARY, FLOAT64, DType
from narrowcast.errors import Error, check_choice
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.recipes import (
    MODES,
    MXINT8_FRACTION_BITS,
    RECIPES,
    SCALE_RULES,
    Mode,
    Recipe,
    ScaleRule,
)
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.scales import (
    BlockLike,
    Granularity,
    make_scaling,
    scale_type,
    whole_zero_point_type,
)
from narrowcast.walk.transfer import noise_key, real_values
from narrowcast.walk.transfer_kernel import Rules


def make_quantizer(
    shape: Shape,
    source: DType,
    dtype: object = None,
    *,
    axis: int | None = None,
    block: BlockLike = None,
    mode: Mode | None = None,
    percentile: float | None = None,
    scale: Any = None,
    zero_point: Any = None,
    like: Tensor | None = None,
    rounding: Rounding = "nearest_even",
    scale_rule: ScaleRule = "floor",
    seed: Seed = None,
    is_counted: bool = False,
) -> Quantizer:
    """Plan for a tensor of `shape` whose real values are of the type `source`."""
    rules, key = Rules(rounding, "saturate", is_counted=is_counted), noise_key(rounding, seed)
    named = RECIPES.get(str(dtype).strip().lower())
    if check_choice("scale_rule", scale_rule, SCALE_RULES) != "floor" and (
        named is None or named.method != "floor"
    ):
        raise Error(f"scale_rule is for the MX recipes, and does not apply to {dtype}.")
    own = {
        "block": block,
        "mode": mode,
        "percentile": percentile,
        "scale": scale,
        "zero_point": zero_point,
    }

    if like is not None:
        _refuse("like= gives the scales", axis=axis, **own)
        scaling = _scaling_like(like, shape, named.codes if named else dtype)
        if named and named.scaling:
            raise Error(
                f"{dtype} takes its scales from each block's own values, so leave out like."
            )
        return Quantizer(_given(like.dtype, scaling), shape, rules, key, scaling)
    if named:
        _refuse(f"{dtype} is a whole recipe", **own, **({} if named.scaling else {"axis": axis}))
        recipe, fixed = _named(named, len(shape), axis, scale_rule)
        return Quantizer(recipe, shape, rules, key, global_scale=fixed)

    codes, granularity = _code_type(dtype), Granularity(axis, block)
    if mode is not None:
        check_choice("mode", mode, MODES)
    if scale is not None or zero_point is not None:
        _refuse("scale= gives the scales", percentile=percentile)
        work = FLOAT64 if mode == "range" else scale_type(source, codes)
        point = None if zero_point is None else _zero_point(zero_point, mode, work)
        scaling = make_scaling(Form.dense(codes, shape), granularity, scale, point, work=work)
        return Quantizer(_given(codes, scaling), shape, rules, key, scaling)
    if percentile is not None:
        _refuse("A percentile gives one scale for the whole tensor", axis=axis, block=block)
        if not isinstance(percentile, numbers.Real) or not 0 < float(percentile) <= 100:
            raise Error(f"percentile must be above 0 and at most 100, but is {percentile!r}.")
        percentile = float(percentile)
    recipe = _measured(codes, source, mode, granularity, len(shape))
    return Quantizer(recipe, shape, rules, key, percentile=percentile)


def _refuse(reason: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise Error(f"{reason}, so leave out {' and '.join(given)}.")


def _code_type(dtype: object) -> DType:
    try:
        codes = dtypes.dtype(dtype)
    except Error as unknown:
        raise Error(f"{unknown} The recipes are {', '.join(RECIPES)}.") from None
    if not (
        codes.is_signed and codes.bits <= 16
        if codes.is_float
        else codes.is_integer and codes.bits <= 32
    ):
        raise Error(
            "Codes are integers of 2 to 32 bits or signed floats of at most 16, "
            f"which {codes} is not. Use cast for it."
        )
    return codes


def _given(codes: DType, scaling: Scaling[Operand] | None) -> Recipe:
    return Recipe(codes, "given", scaling and scaling.map(lambda part: part.dtype))


def _named(
    recipe: Recipe, ndim: int, axis: int | None, rule: ScaleRule
) -> tuple[Recipe, Operand | None]:
    """The recipe with its blocks along `axis`, and its global scale if that is a constant."""
    if recipe.scaling is None:
        return recipe, None
    sides = Granularity(axis, recipe.scaling.block[0]).sides(ndim) if ndim else ()
    recipe = recipe._replace(scaling=recipe.scaling._replace(block=sides))
    if recipe.method == "nested":
        return recipe, None
    point = Operand.of(np.array(2.0**-MXINT8_FRACTION_BITS, np.float32))
    return recipe._replace(method=rule), point if recipe.codes.is_integer else None


def _measured(
    codes: DType, source: DType, mode: Mode | None, granularity: Granularity, ndim: int
) -> Recipe:
    mode = mode or ("symmetric" if codes.is_signed else "asymmetric")
    # bfloat16 codes span all of float32, so a float32 scale for them would be subnormal.
    scale = FLOAT64 if mode == "range" or codes is BFLOAT16 else scale_type(source, codes)
    zero_point = (
        whole_zero_point_type(codes) if mode == "asymmetric" and codes.is_integer else scale
    )
    scaling = Scaling(granularity.sides(ndim), scale, None if mode == "symmetric" else zero_point)
    return Recipe(codes, mode, scaling)


def _zero_point(given: Any, mode: Mode | None, work: DType) -> NDArray[Any]:
    """Integers, which are added after rounding, or else floats, which are added before."""
    values = real_values(as_operand(given, "zero_point", allows_grad=True)).astype(np.float64)
    is_whole = bool(((values == np.rint(values)) & (abs(values) < 2**53)).all())
    if mode == "symmetric" and values.any():
        raise Error('mode="symmetric" has a zero point of 0, so leave out zero_point.')
    if mode == "asymmetric" and not is_whole:
        raise Error('mode="asymmetric" has a whole zero point. For a fraction use mode="range".')
    with np.errstate(over="ignore"):
        return values.astype(np.int64 if is_whole and mode != "range" else work.storage)


def _scaling_like(like: Tensor, shape: Shape, dtype: object) -> Scaling[Operand] | None:
    """The scales of `like`, for a tensor whose last axes are the same but whose rows are not."""
    if not isinstance(like, Tensor) or not (like.operand.scaling or like.dtype is BINARY):
        raise Error(f"like must be a Tensor with scales, as quantize returns, but is {like!r:.80}.")
    if dtype is not None and dtypes.dtype(dtype) is not like.dtype:
        raise Error(
            f"like has {like.dtype} codes, so its scales do not serve {dtypes.dtype(dtype)}."
        )
    scaling = like.operand.scaling
    if scaling is None:
        return None
    first = next((axis for axis, side in enumerate(scaling.block) if side), like.ndim)
    if like.ndim and not first:
        raise Error(
            "The scales of like vary by row, so they say nothing about other rows. "
            "Quantize the base with one scale, or one for each column."
        )
    rows = len(shape) - (like.ndim - first)
    sides = (None,) * rows + scaling.block[first:]
    if rows < 0 or any(
        side and size != theirs
        for side, size, theirs in zip(sides[rows:], shape[rows:], like.shape[first:], strict=True)
    ):
        raise Error(f"like has the shape {like.shape}, so its scales do not fit the shape {shape}.")
    grid = grid_shape(shape, sides)

    def regrid(part: Operand) -> Operand:
        return part.restrided(grid, (0,) * rows + part.form.strides[first:]) if part.shape else part

    return scaling.map(regrid)._replace(block=sides)
