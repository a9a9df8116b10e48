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
from narrowcast.quantization.block_extremes import find_extremes, to_extremes
from narrowcast.quantization.normalizing import normalize_rows
from narrowcast.quantization.options import QuantizeOptions, plan_quantizer
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.tensor import Coding, Tensor, as_operand
from narrowcast.tensor.block_tensor import BlockTensor
from narrowcast.tensor.calls import Argument, prepared, single_use
from narrowcast.tensor.coding import row_shape
from narrowcast.walk.transfer import copy, real_dtype

Quantize = Callable[[Any], Tensor]


@prepared("x")
def prepare_quantize(x: Argument, *given: Any) -> Quantize:
    """`given` are the fields of `QuantizeOptions`."""
    options, source = QuantizeOptions(*given), real_dtype(x.form)
    like = options.like if isinstance(options.like, Coding) else None
    if like and like.preprocessing.is_normalized:
        quantizer = plan_quantizer(options, x.form.shape, work_dtype(source))
        call = _after_normalizing(quantizer, Form.dense(work_dtype(source), x.form.shape), like)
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


def _after_normalizing(quantizer: Quantizer, form: Form, like: Coding) -> Quantize:
    row = row_shape(like.shape)
    rows = Form.dense(form.dtype, (math.prod(form.shape[: -len(row)]), math.prod(row)))

    def quantize(x: Any) -> Tensor:
        values = copy(as_operand(x, allows_grad=True), form)
        normalize_rows(values._replace(form=rows), values._replace(form=rows))
        return Tensor(quantizer(values), like.preprocessing)

    return quantize


def _refusing_underflow(call: Quantize, name: str, is_chosen: bool) -> Quantize:
    """Small blocks may round to zero, but not a whole tensor under scales narrower than itself."""

    def quantize(x: Any) -> Tensor:
        result = call(x)
        assert result.operand.scaling is not None
        scale = result.operand.scaling.scale
        bits = scale.to_numpy().view(f"u{scale.dtype.itemsize}")
        # An 8-bit scale goes down to code 0, and a wider one to its least subnormal.
        is_faint = not bits.any() if scale.dtype.bits == 8 else (bits == 1).any()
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
