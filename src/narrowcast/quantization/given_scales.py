"""Scales that the caller gives: as numbers, or as those of another tensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.advice import option
from narrowcast.dtypes import BINARY, FLOAT64, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.quantization.methods.affine import Mode
from narrowcast.quantization.options import SCALE_OPTIONS, QuantizeOptions
from narrowcast.quantization.recipes import Recipe
from narrowcast.tensor import Coding, as_operand
from narrowcast.tensor.coding import row_shape
from narrowcast.tensor.scales import Granularity, make_scaling
from narrowcast.walk.transfer import real_values

Given = tuple[Recipe, Scaling[Operand] | None]


def _given(codes: DType, scaling: Scaling[Operand] | None) -> Given:
    return Recipe("given", codes, None, scaling and scaling.map(lambda part: part.dtype)), scaling


def explicit_scales(options: QuantizeOptions, shape: Shape, source: DType) -> Given:
    options.refuse(f"{option('scale')} gives the scales", "percentile")
    codes, mode = options.code_type(), options.checked_mode()
    if mode == "asymmetric" and options.zero_point is None:
        raise Error(
            f"With {option('scale')}, no zero point is taken from the data. "
            f"Give {option('zero_point')} too, or leave out {option('mode')}."
        )
    work = FLOAT64 if mode == "range" else work_dtype(source, codes)
    point = None if options.zero_point is None else _zero_point(options.zero_point, mode, work)
    form, granularity = Form.dense(codes, shape), Granularity(options.axis, options.block)
    return _given(codes, make_scaling(form, granularity, options.scale, point, work=work))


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


def scales_like(options: QuantizeOptions, named: Recipe | None, shape: Shape) -> Given:
    like = options.like
    options.refuse(f"{option('like')} gives the scales", "axis", *SCALE_OPTIONS)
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
    return _given(like.dtype, like.scaling and _for_other_rows(like.scaling, shape, shared))


def _for_other_rows(scaling: Scaling[Operand], shape: Shape, shared: int) -> Scaling[Operand]:
    """The same scales for a tensor of `shape`, whose last `shared` axes are those of the base."""
    rows, first = len(shape) - shared, len(scaling.block) - shared
    sides = (None,) * rows + scaling.block[first:]
    grid = grid_shape(shape, sides)

    def regrid(part: Operand) -> Operand:
        return part.restrided(grid, (0,) * rows + part.form.strides[first:]) if part.shape else part

    return scaling.map(regrid)._replace(block=sides)
