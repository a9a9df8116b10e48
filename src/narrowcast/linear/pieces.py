"""Any product, cut into pieces that a `Gemm` can run, so that no side is ever decoded whole."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT32, FLOAT64
from narrowcast.jit.dot import Dot
from narrowcast.linear.gemm import MOST_DEPTH, is_direct, oversized_side, plan_gemm
from narrowcast.linear.shapes import ProductShape
from narrowcast.linear.weights import PackedWeights
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import add_axis, view
from narrowcast.walk.transfer import transfer

# Cuts fall on multiples of this where they can, and so between blocks of scales.
_CUT = 256


class LayerEnd(NamedTuple):
    """What a layer does to its sums. Both arrays have the sums' type."""

    bias: NDArray[Any]
    """With room for whole panels, from any column on."""
    limits: NDArray[Any]


def multiply(
    a: Operand, b: Operand | PackedWeights, out: Operand, dot: Dot, end: LayerEnd | None = None
) -> None:
    """Fill `out`, which has the result's shape, in any layout, and may overlap a side."""
    shape = ProductShape.of(a.shape, b.form.shape)
    sides = [a, b] if isinstance(b, Operand) else [a]
    parts = [*sides, *(part for side in sides if side.scaling for part in side.scaling.parts)]
    if not out.form.size:
        return
    if any(map(out.overlaps, parts)) or not is_direct(out.form, shape, len(b.form.shape)):
        result = Operand.empty(Form.dense(out.dtype, out.shape))
        multiply(a, b, result, dot, end)
        transfer(result, out)
        return
    if isinstance(b, Operand) and len(b.shape) == 1:
        b, out = add_axis(b, 1), add_axis(out, len(out.shape))
    if len(a.shape) == 1:
        a, out = add_axis(a, 0), add_axis(out, len(out.shape) - 1)
    if isinstance(b, Operand) and not 0 < shape.depth <= MOST_DEPTH:
        _add_up_slices(a, b, out, dot, end)
    else:
        _multiply_halves(a, b, out, dot, end)


def _multiply_halves(
    a: Operand, b: Operand | PackedWeights, out: Operand, dot: Dot, end: LayerEnd | None
) -> None:
    side = oversized_side(a.form, b.form, dot)
    if side is None:
        gemm = plan_gemm(a.form, b.form, out.form, dot, end is not None)
        buffers = gemm.buffers_of(b) if isinstance(b, Operand) else b.addresses
        gemm.run(a.addresses, buffers, out.address, *(end or (0, 0)))
        return
    shape, summed = (a.shape, -1) if side == "a" else (b.form.shape, -2)
    axis = next(at for at in range(-len(shape), 0) if at != summed and shape[at] > 1)
    size = shape[axis]
    middle = size // (2 * _CUT) * _CUT or size // 2
    for half in (range(middle), range(middle, size)):
        a_half = a if axis == -1 else _part(a, axis, half)
        b_half = b if axis == -2 or isinstance(b, PackedWeights) else _part(b, axis, half)
        end_half = end._replace(bias=end.bias[half.start :]) if end and axis == -1 else end
        multiply(a_half, b_half, _part(out, axis, half), dot, end_half)


def _add_up_slices(a: Operand, b: Operand, out: Operand, dot: Dot, end: LayerEnd | None) -> None:
    """A sum that is empty or very long. Its slices are added in float64."""
    depth, totals = a.shape[-1], np.zeros(out.shape)
    dtype = out.dtype if out.dtype.is_integer else FLOAT64 if dot.sums.bits == 64 else FLOAT32
    sums = Operand.empty(Form.dense(dtype, out.shape))
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, depth, MOST_DEPTH // 16):
            summed = range(depth)[start : start + MOST_DEPTH // 16]
            multiply(_part(a, -1, summed), _part(b, -2, summed), sums, dot)
            totals += sums.to_numpy()
        if end:
            totals = (totals + end.bias[: out.shape[-1]]).clip(*end.limits)
    transfer(Operand.of(totals), out)


def _part(operand: Operand, axis: int, picked: range) -> Operand:
    """Along an axis counted from the end, unless the operand is broadcast along it."""
    if len(operand.shape) < -axis or operand.shape[axis] == 1:
        return operand
    picks = [range(size) for size in operand.shape]
    picks[axis] = picked
    return view(operand, picks)
