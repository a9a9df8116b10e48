"""The prepared call of `quantize` in memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.dtypes import FLOAT16, FLOAT64, work_dtype
from narrowcast.errors import Error
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.quantization.block_extremes import find_extremes, to_extremes
from narrowcast.quantization.normalizing import normalize_rows
from narrowcast.quantization.options import QuantizeOptions
from narrowcast.quantization.planning import plan_quantizer
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.tensor import Coding, Tensor, as_operand
from narrowcast.tensor.block_tensor import BlockTensor
from narrowcast.tensor.calls import Argument, prepared, single_use
from narrowcast.tensor.coding import NO_PREPROCESSING, row_shape
from narrowcast.walk.transfer import real_dtype

Quantize = Callable[[Any], Tensor]


@prepared("x")
def prepare_quantize(x: Argument, *given: Any) -> Quantize:
    """`given` are the fields of `QuantizeOptions`."""
    options, source = QuantizeOptions(*given), real_dtype(x.form)
    like = options.like if isinstance(options.like, Coding) else None
    if options.centers() or (like and any(like.preprocessing)):
        quantizer, call = _after_preprocessing(options, like, x.form)
    else:
        quantizer = plan_quantizer(options, x.form.shape, source)
        call = _in_blocks(quantizer) if quantizer.recipe.codes.is_block else _directly(quantizer, x)
    scaling = quantizer.recipe.scaling
    is_narrower = source is FLOAT64 and scaling and scaling.scale is not FLOAT64
    if quantizer.recipe.method and scaling and (is_narrower or scaling.scale is FLOAT16):
        call = _refusing_underflow(call, quantizer.recipe.name, options.scale_dtype is not None)
    # The quantizer has drawn its key, and the next call may need another.
    return single_use(call) if quantizer.key else call


def _in_blocks(quantizer: Quantizer) -> Quantize:
    return lambda x: BlockTensor(quantizer(as_operand(x, allows_grad=True)))


def _directly(quantizer: Quantizer, x: Argument) -> Quantize:
    """One job where that will do. Only the steps can say which value was refused."""

    def in_steps(x: Any) -> Tensor:
        return Tensor(quantizer(as_operand(x, allows_grad=True)))

    form = quantizer.result_form(x.form.order)
    if (run := quantizer.single_job(x.form, form)) is None:
        return in_steps
    read, new_codes, new_scales = (
        x.buffers,
        Operand.allocator(form),
        quantizer.scale_allocator(form),
    )
    known = quantizer.scaling
    addresses = [part.address for part in known.parts] if known else []

    def under_known_scales(x: Any) -> Tensor:
        result = new_codes(known)
        return in_steps(x) if run(*read(x), result.address, *addresses) else Tensor(result)

    def under_new_scales(x: Any) -> Tensor:
        result = new_codes(new_scales())
        return in_steps(x) if run(*read(x), *result.addresses, 0, 0, 0) else Tensor(result)

    return under_known_scales if known else under_new_scales


def _after_preprocessing(
    options: QuantizeOptions, like: Coding | None, given: Form
) -> tuple[Quantizer, Quantize]:
    """Cut, normalize and centre, in that order, as a file's rows are."""
    from narrowcast.quantization import centering
    from narrowcast.tensor.centered_tensor import CenteredTensor

    done = like.preprocessing if like else NO_PREPROCESSING
    picks = list(map(range, given.shape))
    if columns := done.columns_of(given.shape):
        picks[-1] = columns
    form = Form.dense(work_dtype(real_dtype(given)), tuple(map(len, picks)))
    quantizer = plan_quantizer(options, form.shape, form.dtype)
    if like is None:
        centering.check_centerable(form.shape, quantizer.recipe.codes)
    row = row_shape(like.shape if like else form.shape)
    rows = Form.dense(form.dtype, (math.prod(form.shape[: -len(row)]), math.prod(row)))

    def quantize(x: Any) -> Tensor:
        values, room = view(as_operand(x, allows_grad=True), picks), Operand.empty(form)
        floats = centering.as_floats(values, room)
        if done.is_normalized:
            normalize_rows(Operand.of(floats)._replace(form=rows), room._replace(form=rows))
            floats = room.to_numpy()
        center = like.center if like else centering.RowSums.of(floats).mean(len(floats), form.dtype)
        if center is None:
            return Tensor(quantizer(Operand.of(floats)), done)
        residual = quantizer(centering.subtract_center(Operand.of(floats), center, room))
        return CenteredTensor(Tensor(residual, done), center)

    return quantizer, quantize


def _refusing_underflow(call: Quantize, name: str, is_chosen: bool) -> Quantize:
    """Small blocks may round to zero, but not a whole tensor under scales narrower than itself."""

    def quantize(x: Any) -> Tensor:
        result = call(x)
        scaling = (result.operand if type(result) is Tensor else result.coding).scaling
        assert scaling is not None
        scale = scaling.scale
        memory: Any = scale.owner  # The scales were just chosen, so it holds them and no more.
        # An 8-bit scale goes down to code 0, and a wider one to its least subnormal.
        if (width := scale.form.dtype.bits) == 8:
            is_faint = not (memory.item(0) if memory.size else 0) and not memory.any()
        else:
            is_faint = 1 in memory.view(f"u{width // 8}")
        if is_faint and not np.asarray(result).any():
            keys = find_extremes(as_operand(x, allows_grad=True), (None,) * result.ndim, 1)
            if magnitude := to_extremes(keys).item():
                scales = f"{scale.dtype} scales" if is_chosen else f"scales of {name}"
                way = (
                    f"leave out {option('scale_dtype')}"
                    if is_chosen
                    else f"quantize to {result.dtype}"
                )
                raise Error(
                    f"The {scales} do not reach down to {magnitude}, the largest magnitude "
                    f"here, so all would be zero. Scale the data up, or {way}."
                )
        return result

    return quantize
