"""From the options of `quantize` to a `Quantizer`. An option that would not act is refused."""

import math
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.block_types import BlockType
from narrowcast.codec.philox import Seed
from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import BFLOAT16, BINARY, FLOAT32, FLOAT64, DType, work_dtype
from narrowcast.errors import Error, check_choice
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.quantization.importance import column_weights
from narrowcast.quantization.methods.affine import MODES, Affine, Mode
from narrowcast.quantization.methods.microscaling import SCALE_RULES, ScaleRule
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.recipes import RECIPES, Recipe
from narrowcast.tensor import Coding, as_operand
from narrowcast.tensor.coding import row_shape
from narrowcast.tensor.scales import BlockLike, Granularity, make_scaling
from narrowcast.walk.transfer import noise_key, real_values
from narrowcast.walk.transfer_kernel import Rules

if TYPE_CHECKING:
    from narrowcast.quantization.searching.search import ScaleSearch

SCALE_DTYPES = ("float16", "bfloat16", "float32")
_SCALE_OPTIONS = ("block", "mode", "percentile", "scale", "zero_point")


class QuantizeOptions(NamedTuple):
    """The options of `quantize`, in memory and on files, as the caller gave them."""

    dtype: object = None
    axis: int | None = None
    block: BlockLike = None
    mode: Mode | None = None
    percentile: float | None = None
    scale: Any = None
    zero_point: Any = None
    like: Coding | None = None
    rounding: Rounding = "nearest_even"
    scale_rule: ScaleRule | None = None
    seed: Seed = None
    search: bool | None = None
    """None is the recipe's default."""
    importance: Any = None
    """A weight for each index of the last axis."""
    scale_dtype: object = None
    center: bool = False

    def searches(self, by_default: bool) -> bool:
        if not isinstance(self.search, bool | np.bool_ | None):
            raise Error(f"{option('search')} must be True or False, but is {self.search!r}.")
        if self.search is None:
            return by_default or self.importance is not None
        if not self.search:
            self.refuse(f"{option('search', False)} switches the search off", "importance")
        return bool(self.search)

    def centers(self) -> bool:
        """Whether a mean is subtracted: that of `like`, or else the tensor's own."""
        if not isinstance(self.center, bool | np.bool_):
            raise Error(f"{option('center')} must be True or False, but is {self.center!r:.80}.")
        if not isinstance(self.like, Coding):
            return bool(self.center)
        if self.center and self.like.center is None:
            raise Error(f"The base was not centred, so leave out {option('center')}.")
        return self.like.center is not None

    def refuse(self, reason: str, *names: str) -> None:
        if given := [option(name) for name in names if getattr(self, name) is not None]:
            raise Error(f"{reason}, so leave out {' and '.join(given)}.")


def plan_quantizer(
    options: QuantizeOptions, shape: Shape, source: DType, *, is_counted: bool = False
) -> Quantizer:
    """Plan for a tensor of `shape` whose real values are of the type `source`.

    The caller centres, and repeats any preprocessing that `like` had. `shape` is the result's.
    """
    key, scaling = noise_key(options.rounding, options.seed), None
    named = RECIPES.get(str(options.dtype).strip().lower())
    if named and isinstance(named.codes, BlockType):
        return _plan_blocks(options, named.codes, shape)
    if options.like is not None:
        recipe, scaling = _given(*_like(options, named, shape))
    elif named:
        recipe = _named(options, named, len(shape))
    elif options.scale is not None or options.zero_point is not None:
        recipe, scaling = _given(*_explicit(options, shape, source))
    else:
        recipe = _measured(options, len(shape), source)
    if recipe.codes is BINARY and options.rounding != "nearest_even":
        raise Error(f"binary keeps only the signs, so leave out {option('rounding')}.")
    if recipe.codes.codebook and options.rounding != "nearest_even":
        raise Error(f"{recipe.codes} takes the nearest code, so leave out {option('rounding')}.")
    if options.scale_rule is not None:
        rule = check_choice(option("scale_rule"), options.scale_rule, SCALE_RULES)
        if not (method := recipe.method and recipe.method.with_scale_rule(rule)):
            raise Error(f"{option('scale_rule')} is for the MX recipes, so leave it out.")
        recipe = recipe._replace(method=method)
    if options.scale_dtype is not None:
        recipe = _with_scale_dtype(options, recipe)
    fixed = Operand.of(np.array(recipe.global_scale, np.float32)) if recipe.global_scale else None
    rules = Rules(options.rounding, "saturate", is_counted=is_counted)
    search = (
        _search(options, recipe, shape, source) if options.searches(recipe.is_searched) else None
    )
    return Quantizer(recipe, shape, rules, key, scaling, fixed, _percentile(options), search)


def _with_scale_dtype(options: QuantizeOptions, recipe: Recipe) -> Recipe:
    if not (isinstance(recipe.method, Affine) and recipe.scaling):
        options.refuse(_fixed_scales(recipe), "scale_dtype")
        return recipe
    stored = dtypes.dtype(options.scale_dtype)
    check_choice(option("scale_dtype"), stored.name, SCALE_DTYPES)
    if recipe.codes.bits > stored.bits // 2 or recipe.codes is BFLOAT16:
        raise Error(
            f"{recipe.codes} codes need scales wider than {stored}, "
            f"so leave out {option('scale_dtype')}."
        )
    point = recipe.scaling.zero_point
    point = FLOAT32 if point and point.is_float else point
    return recipe._replace(scaling=recipe.scaling._replace(scale=stored, zero_point=point))


def _fixed_scales(recipe: Recipe) -> str:
    if recipe.scaling is None:
        return f"{recipe.codes} has no scales"
    return (
        f"{recipe.name} has {recipe.scaling.scale} scales"
        if recipe.method
        else "The scales are given"
    )


def _search(
    options: QuantizeOptions, recipe: Recipe, shape: Shape, source: DType
) -> "ScaleSearch | None":
    # Those who do not search start sooner without this.
    from narrowcast.quantization.searching.search import ScaleSearch

    if recipe.method is None or recipe.scaling is None:
        options.refuse(_fixed_scales(recipe), "search", "importance")
        return None
    options.refuse("The search chooses the scales", "percentile", "scale_rule")
    if options.rounding != "nearest_even":
        raise Error(f"The search rounds to nearest, so leave out {option('rounding')}.")
    if recipe.scaling.block[-1:] == (1,):
        options.refuse("All the values under a scale lie in one column here", "importance")
    weights = None if options.importance is None else column_weights(options.importance, shape)
    return ScaleSearch.of(recipe, shape, source, weights) if math.prod(shape) else None


def _plan_blocks(options: QuantizeOptions, dtype: BlockType, shape: Shape) -> Quantizer:
    from narrowcast.quantization.blocks.quantizer import BlockQuantizer, balanced_weights

    others = "like", "scale_rule", "scale_dtype"
    options.refuse(f"{dtype} is a whole recipe", *_SCALE_OPTIONS, *others)
    dtype.check_shape(shape)
    if Granularity(options.axis, dtype.values).sides(len(shape))[-1] != dtype.values:
        raise Error(f"The blocks of {dtype} lie along the last axis. Transpose the data first.")
    if options.rounding != "nearest_even":
        raise Error(f"{dtype} takes the nearest code, so leave out {option('rounding')}.")
    # By default q8_0 gives ggml's own bytes. A search would gain little at 8 bits.
    is_searched, weights = options.searches(dtype.bits < 8), None
    if options.importance is not None:
        weights = balanced_weights(column_weights(options.importance, shape), dtype)
    return BlockQuantizer(
        RECIPES[dtype.name],
        shape,
        Rules(),
        is_block_searched=is_searched,
        block_weights=weights,
    )


def _given(
    codes: DType, scaling: Scaling[Operand] | None
) -> tuple[Recipe, Scaling[Operand] | None]:
    return Recipe("given", codes, None, scaling and scaling.map(lambda part: part.dtype)), scaling


def _named(options: QuantizeOptions, recipe: Recipe, ndim: int) -> Recipe:
    """The recipe with its blocks along `axis`."""
    options.refuse(f"{recipe.name} is a whole recipe", *_SCALE_OPTIONS)
    if recipe.scaling is None:
        options.refuse(f"{recipe.name} has no scales", "axis")
        return recipe
    granularity = Granularity(options.axis, recipe.scaling.block[0])
    sides = granularity.sides(ndim) if ndim or options.axis is not None else ()
    return recipe._replace(scaling=recipe.scaling._replace(block=sides))


def _measured(options: QuantizeOptions, ndim: int, source: DType) -> Recipe:
    codes = _code_type(options.dtype)
    mode = _mode(options) or ("symmetric" if codes.is_signed else "asymmetric")
    sides = Granularity(options.axis, options.block).sides(ndim)
    return Recipe(mode, codes, MODES[mode], Scaling(sides, *MODES[mode].dtypes(codes, source)))


def _explicit(
    options: QuantizeOptions, shape: Shape, source: DType
) -> tuple[DType, Scaling[Operand] | None]:
    options.refuse(f"{option('scale')} gives the scales", "percentile")
    codes, mode = _code_type(options.dtype), _mode(options)
    if mode == "asymmetric" and options.zero_point is None:
        raise Error(
            f"With {option('scale')}, no zero point is taken from the data. "
            f"Give {option('zero_point')} too, or leave out {option('mode')}."
        )
    work = FLOAT64 if mode == "range" else work_dtype(source, codes)
    point = None if options.zero_point is None else _zero_point(options.zero_point, mode, work)
    form, granularity = Form.dense(codes, shape), Granularity(options.axis, options.block)
    return codes, make_scaling(form, granularity, options.scale, point, work=work)


def _mode(options: QuantizeOptions) -> Mode | None:
    return None if options.mode is None else check_choice(option("mode"), options.mode, MODES)


def _percentile(options: QuantizeOptions) -> float | None:
    if (given := options.percentile) is None:
        return None
    options.refuse("A percentile gives one scale for the whole tensor", "axis", "block")
    if not isinstance(given, numbers.Real) or not 50 <= float(given) <= 100:
        raise Error(
            f"{option('percentile')} is the percentage of values that are not clipped, from 50 to "
            f"100, but is {given!r}. To clip 1 value in 100, give {option('percentile', 99)}."
        )
    return float(given)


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


def _zero_point(given: Any, mode: Mode | None, work: DType) -> NDArray[Any]:
    """Integers, which are added after rounding, or else floats, which are added before."""
    values = real_values(as_operand(given, "zero_point", allows_grad=True)).astype(np.float64)
    is_whole = bool(((values == np.rint(values)) & (abs(values) < 2**53)).all())
    if mode == "symmetric" and values.any():
        raise Error(
            f"{option('mode', mode)} has a zero point of 0, so leave out {option('zero_point')}."
        )
    if mode == "asymmetric" and not is_whole:
        raise Error(
            f"{option('mode', mode)} has a whole zero point. "
            f"For a fraction use {option('mode', 'range')}."
        )
    with np.errstate(over="ignore"):
        return values.astype(np.int64 if is_whole and mode != "range" else work.storage)


def _like(
    options: QuantizeOptions, named: Recipe | None, shape: Shape
) -> tuple[DType, Scaling[Operand] | None]:
    like = options.like
    options.refuse(f"{option('like')} gives the scales", "axis", *_SCALE_OPTIONS)
    if isinstance(like, Coding) and like.dtype.is_block:
        options.refuse(f"{like.dtype} takes its scales from each block's own values", "like")
    if not isinstance(like, Coding) or not (like.scaling or like.dtype is BINARY):
        raise Error(f"{option('like')} must be a Tensor with scales, as quantize returns.")
    if named and named.scaling:
        options.refuse(f"{named.name} takes its scales from each block's own values", "like")
    if options.dtype is not None and (codes := dtypes.dtype(options.dtype)) is not like.dtype:
        raise Error(f"The base has {like.dtype} codes, so its scales do not serve {codes}.")
    block = like.scaling.block if like.scaling else ()
    if any(block[:1]):
        raise Error(
            "The scales of the base vary by row, so they say nothing about other rows. "
            "Quantize the base with one scale, or one for each column."
        )
    # The last axes must be the base's: its width, and any others that its scales vary along.
    shared = max((len(block) - axis for axis, side in enumerate(block) if side), default=0)
    if like.center is not None and like.center.ndim > len(row_shape(like.shape)):
        raise Error("The center of the base varies by row, so it says nothing about other rows.")
    if like.preprocessing.is_normalized or like.center is not None:
        shared = len(row_shape(like.shape))
    elif len(like.shape) > 1:
        shared = max(shared, 1)
    if shared and shape[-shared:] != like.shape[-shared:]:
        cut = like.preprocessing.columns
        own = f"{like.shape}, cut from {cut[2]:,} columns" if cut else like.shape
        raise Error(f"The base has the shape {own}, so its scales do not fit the shape {shape}.")
    return like.dtype, like.scaling and _for_other_rows(like.scaling, shape, shared)


def _for_other_rows(scaling: Scaling[Operand], shape: Shape, shared: int) -> Scaling[Operand]:
    """The same scales for a tensor of `shape`, whose last `shared` axes are those of the base."""
    rows, first = len(shape) - shared, len(scaling.block) - shared
    sides = (None,) * rows + scaling.block[first:]
    grid = grid_shape(shape, sides)

    def regrid(part: Operand) -> Operand:
        return part.restrided(grid, (0,) * rows + part.form.strides[first:]) if part.shape else part

    return scaling.map(regrid)._replace(block=sides)
