"""From a caller's `axis`, `block`, `scale` and `zero_point` to a checked `Scaling`, and back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT32, INT8, UINT8, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.layout import Shape, as_axis, as_integers, spell_index, unravel
from narrowcast.operand.form import Block, Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.tensor.inputs import as_operand, is_untyped
from narrowcast.walk.transfer import copy, real_values

BlockLike = int | Sequence[int | None] | None


class Granularity(NamedTuple):
    """Which values share a scale, as callers say it."""

    axis: int | None = None
    block: BlockLike = None

    @classmethod
    def of(cls, sides: Block) -> "Granularity":
        cut = [axis for axis, side in enumerate(sides) if side is not None]
        long = [axis for axis, side in enumerate(sides) if side != 1]
        if not cut:
            return cls()
        if len(cut) == 1 and sides[cut[0]] == 1:
            return cls(cut[0])
        is_along_one_axis = len(long) == 1 and sides[long[0]] is not None
        return cls(long[0], sides[long[0]]) if is_along_one_axis else cls(None, sides)

    def sides(self, ndim: int) -> Block:
        if isinstance(self.axis, bool):
            raise Error(f"{option('axis')} must be a whole number, but is {self.axis}.")
        if self.block is None:
            axis = None if self.axis is None else as_axis(self.axis, ndim)
            return tuple(1 if each == axis else None for each in range(ndim))
        block: Any = self.block.tolist() if isinstance(self.block, np.ndarray) else self.block
        if not isinstance(block, Sequence):
            axis = as_axis(-1 if self.axis is None else self.axis, ndim)
            return tuple(_side(block) if each == axis else 1 for each in range(ndim))
        if len(tile := list(block)) > ndim:
            raise Error(f"A block has at most {ndim} sizes here, but is {self.block!r}.")
        if self.axis is not None:
            raise Error(
                f"The tile {self.block} covers the last axes, so leave out {option('axis')}."
            )
        return (1,) * (ndim - len(tile)) + tuple(None if n is None else _side(n) for n in tile)


def _side(size: Any) -> int:
    (side,) = as_integers("A block's sizes", [size])
    if side < 1 or isinstance(size, bool):
        raise Error(f"A block's size must be at least 1, but is {size}.")
    return side


def public_shape(shape: Shape, sides: Block) -> Shape:
    """The shape in which callers see scales: one value, one for each index, or the whole grid."""
    axis, block = Granularity.of(sides)
    if block is not None:
        return grid_shape(shape, sides)
    return () if axis is None else (shape[axis],)


def whole_zero_point_type(codes: DType) -> DType:
    return (INT8 if codes.is_signed else UINT8) if codes.is_packed else codes


def make_scaling(
    codes: Form,
    granularity: Granularity,
    scale: Any,
    zero_point: Any = None,
    global_scale: Any = None,
    *,
    work: DType | None = None,
) -> Scaling[Operand] | None:
    """Check and copy scales. Arrays keep their float types, unless told a `work` type."""
    if codes.dtype.codebook and (scale is None or zero_point is not None):
        raise Error(f"{codes.dtype} codes take {option('scale')}, and no zero point.")
    if scale is None:
        idle = {"zero_point": zero_point, "global_scale": global_scale, **granularity._asdict()}
        for name, value in idle.items():
            if value is not None:
                raise Error(f"{option(name)} goes with a scale. Give {option('scale')} too.")
        return None
    if not (codes.dtype.is_float or codes.dtype.is_integer or codes.dtype.codebook):
        raise Error(f"Codes of the type {codes.dtype} cannot have scales.")
    sides = granularity.sides(len(codes.shape))
    # Under a global scale, a block's own may have been rounded to zero.
    scales = _read_scale("scale", scale, work, may_be_zero=global_scale is not None)
    scaling = Scaling(sides, _on_grid("scale", scales, codes.shape, sides))
    if zero_point is not None:
        points = _read_zero_point(zero_point, codes.dtype)
        scaling = scaling._replace(zero_point=_on_grid("zero_point", points, codes.shape, sides))
    if global_scale is not None:
        overall = _read_scale("global_scale", global_scale, work, may_be_zero=False)
        scaling = scaling._replace(global_scale=_on_grid("global_scale", overall, (), ()))
    return scaling


def _read_scale(name: str, scale: Any, work: DType | None, *, may_be_zero: bool) -> Operand:
    given = as_operand(scale, name, allows_grad=True)
    dtype = work or (given.dtype if given.dtype.is_float and not is_untyped(scale) else FLOAT32)
    stored = copy(given, Form.dense(dtype, given.shape))
    values = real_values(stored)
    is_valid = np.isfinite(values) & (values >= 0 if may_be_zero else values > 0)
    _check(f"{name} must be a finite {dtype} above 0", is_valid, given)
    return stored


def _read_zero_point(zero_point: Any, codes: DType) -> Operand:
    given = as_operand(zero_point, "zero_point", allows_grad=True)
    values = real_values(given)
    _check("zero_point must be finite", np.isfinite(values), given)
    is_typed_float = given.dtype.is_float and not is_untyped(zero_point)
    if is_typed_float or (codes.is_integer and (values != np.rint(values)).any()):
        dtype = work_dtype(given.dtype)
    else:
        rule = f"zero_point must be within the range of {codes}, {codes.min} to {codes.max}"
        _check(rule, (values >= float(codes.min)) & (values <= float(codes.max)), given)
        dtype = whole_zero_point_type(codes) if codes.is_integer else work_dtype(codes)
    return copy(given, Form.dense(dtype, given.shape))


def _check(rule: str, is_valid: NDArray[np.bool_], given: Operand) -> None:
    if not is_valid.all():
        index = unravel(int(np.argmin(is_valid)), given.shape)
        place = f" at index {spell_index(index)}" if index else ""
        raise Error(f"{rule}, but is {real_values(given)[index].item()!r}{place}.")


def _on_grid(name: str, part: Operand, shape: Shape, sides: Block) -> Operand:
    """A dense part as a read-only grid. A single value serves every block."""
    grid, public = grid_shape(shape, sides), public_shape(shape, sides)
    is_single = part.shape == () or part.form.size == 1 == math.prod(grid)
    if not is_single and part.shape not in (public, grid):
        given = Granularity.of(sides)._asdict().items()
        options = " and ".join(option(key, value) for key, value in given if value is not None)
        raise Error(
            f"With {options or 'no axis or block'}, a tensor of the shape {shape} takes a {name} "
            f"of the shape {public}, but this one has {part.shape}."
        )
    strides = (0,) * len(grid) if is_single else Form.dense(part.dtype, grid).strides
    return part.restrided(grid, strides)._replace(is_writable=False)
