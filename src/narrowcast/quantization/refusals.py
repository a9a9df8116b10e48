"""Data that no scale fits. Kernels only flag it, so the value to name is looked for here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.codec.tally import RefusedValueError
from narrowcast.dtypes import FLOAT16, FLOAT32, INT8, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.layout import spell_index
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization.recipes import Recipe
from narrowcast.walk.transfer import (
    SideInputs,
    check_transfer,
)
from narrowcast.walk.transfer_kernel import Rules

# The least magnitude that rounds to infinity in float32.
_FLOAT32_OVERFLOW = (FLOAT32.max + 2.0**128) / 2


def unscalable_value(recipe: Recipe, source: Operand, chunk: Chunk | None) -> Error:
    """Find the value that no scale could be chosen for."""
    # Times zero, an infinity is NaN too, and an integer type refuses the first NaN.
    times_zero = SideInputs(scale=Operand.of(np.zeros(())))
    if found := _first_refused(source, INT8, Rules(), times_zero, chunk):
        return Error(
            f"Scales cannot be taken from data that holds {found}. "
            "Replace such values, or give the scales."
        )
    decoded = _decoded_dtype(recipe)
    if found := _first_refused(source, decoded, Rules(overflow="raise"), SideInputs(), chunk):
        return Error(
            f"The scales of {recipe.name} reach only to {decoded.max:.2g}, but the data "
            f"holds {found}. Scale the data down, or quantize to {recipe.codes}."
        )
    return unreachable_scale(recipe)


def unreachable_scale(recipe: Recipe) -> Error:
    if recipe.scaling and recipe.scaling.scale is FLOAT16:
        return Error(
            f"The data needs a scale above {FLOAT16.max:g}, the largest float16. "
            f"Give {option('scale_dtype', 'bfloat16')}, or scale the data down."
        )
    return Error("The data changed while it was being quantized.")


def has_overflow(recipe: Recipe, keys: NDArray[Any]) -> bool:
    """Whether the largest of these extremes is not finite in the type that codes decode to."""
    is_narrowed = _decoded_dtype(recipe).itemsize < keys.itemsize
    limit = np.array(_FLOAT32_OVERFLOW if is_narrowed else np.inf, f"f{keys.itemsize}")
    # With two ends, a key has its top bit set if the value is not negative.
    sign = 1 << (8 * keys.itemsize - 1) if len(keys) == 2 else 0
    return int(keys.max(initial=0)) >= int(limit.view(keys.dtype)) | sign


def _first_refused(
    source: Operand, dtype: DType, rules: Rules, side_inputs: SideInputs, chunk: Chunk | None
) -> str | None:
    nowhere = Operand.empty(Form.dense(dtype, ())).restrided(source.shape, (0,) * len(source.shape))
    try:
        check_transfer(source, nowhere, rules, side_inputs, chunk)
    except RefusedValueError as refused:
        return f"{refused.value} (at index {spell_index(refused.index)})"
    return None


def _decoded_dtype(recipe: Recipe) -> DType:
    assert recipe.scaling is not None
    return work_dtype(recipe.scaling.scale)
