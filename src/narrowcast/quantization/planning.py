"""From the options of `quantize` to a `Quantizer`. An option that would not act is refused."""

import math
import numbers
from typing import TYPE_CHECKING

import numpy as np

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.block_types import BlockType
from narrowcast.dtypes import BFLOAT16, BINARY, FLOAT32, DType
from narrowcast.errors import Error, check_choice
from narrowcast.layout import Shape
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand
from narrowcast.quantization.given_scales import explicit_scales, scales_like
from narrowcast.quantization.importance import column_weights
from narrowcast.quantization.methods.affine import MODES, Affine
from narrowcast.quantization.methods.microscaling import SCALE_RULES
from narrowcast.quantization.options import SCALE_OPTIONS, QuantizeOptions
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.quantization.recipes import RECIPES, Recipe
from narrowcast.tensor.scales import Granularity
from narrowcast.walk.transfer import noise_key
from narrowcast.walk.transfer_kernel import Rules

if TYPE_CHECKING:
    from narrowcast.quantization.searching.search import ScaleSearch

SCALE_DTYPES = ("float16", "bfloat16", "float32")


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
        recipe, scaling = scales_like(options, named, shape)
    elif named:
        recipe = _named(options, named, len(shape))
    elif options.scale is not None or options.zero_point is not None:
        recipe, scaling = explicit_scales(options, shape, source)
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
    options.refuse(f"{dtype} is a whole recipe", *SCALE_OPTIONS, *others)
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


def _named(options: QuantizeOptions, recipe: Recipe, ndim: int) -> Recipe:
    """The recipe with its blocks along `axis`."""
    options.refuse(f"{recipe.name} is a whole recipe", *SCALE_OPTIONS)
    if recipe.scaling is None:
        options.refuse(f"{recipe.name} has no scales", "axis")
        return recipe
    granularity = Granularity(options.axis, recipe.scaling.block[0])
    sides = granularity.sides(ndim) if ndim or options.axis is not None else ()
    return recipe._replace(scaling=recipe.scaling._replace(block=sides))


def _measured(options: QuantizeOptions, ndim: int, source: DType) -> Recipe:
    codes = options.code_type()
    mode = options.checked_mode() or ("symmetric" if codes.is_signed else "asymmetric")
    sides = Granularity(options.axis, options.block).sides(ndim)
    return Recipe(mode, codes, MODES[mode], Scaling(sides, *MODES[mode].dtypes(codes, source)))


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
