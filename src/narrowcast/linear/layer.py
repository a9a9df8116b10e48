"""`Linear`: a product by weights that are packed once."""

import functools
import math
import operator
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.convolution.integer_operands import has_exact_sums, is_small_integer
from narrowcast.convolution.layer import Conv
from narrowcast.convolution.options import Limits, read_activation
from narrowcast.convolution.requantization import Requantization, Rule
from narrowcast.dtypes import INT16, INT64
from narrowcast.errors import Error
from narrowcast.linear.call import (
    Multiply,
    check_unscaled,
    float_dot,
    prepare_floats,
    prepare_integers,
)
from narrowcast.linear.gemm import MOST_DEPTH, input_dtype
from narrowcast.linear.ggml import pack_blocks, stays_packed
from narrowcast.linear.integers import has_integer_terms, is_exact
from narrowcast.linear.pieces import LayerEnd
from narrowcast.linear.weights import PackedWeights
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import add_axis, permute
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument, admit, admit_output, prepared
from narrowcast.tensor.outputs import check_output
from narrowcast.walk.transfer import copy, real_values, transfer

_NO_LIMITS = read_activation(None)
_WIDEST_PANEL = 64


class Linear:
    """A fully connected layer, `x @ weight.T + bias`, which keeps its own copy of the weights.

    `weight` is outputs x inputs, as in PyTorch, and stays packed if it is quantized. `activation`
    is "relu", "relu6" or a (low, high) clamp. With `output_scale`, or `multipliers` and `shifts`,
    the exact sums of 8-bit weights by an 8-bit or int16 x are requantized, as `conv` does it.

    >>> Linear([[1.0, 2.0], [3.0, -4.0]], [0.5, 0.5], activation="relu")([1.0, 1.0])
    array([3.5, 0. ])
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        activation: str | Limits | None = None,
        output_scale: Any = None,
        output_zero_point: Any = None,
        requantize: Rule = "onnx",
        multipliers: Any = None,
        shifts: Any = None,
    ) -> None:
        is_blocks = stays_packed(weight, summed=1)
        given = weight.blocks if is_blocks else as_operand(weight, "weight", allows_grad=True)
        if len(given.shape) != 2:
            raise Error(f"weight must be outputs x inputs, but has the shape {given.shape}.")
        bias = (
            None
            if bias is None
            else Tensor(_packed_copy(as_operand(bias, "bias", allows_grad=True)))
        )
        if bias is not None and bias.shape != given.shape[:1]:
            raise Error(
                f"bias must have one value for each output, the shape {given.shape[:1]}, "
                f"but has {bias.shape}."
            )
        numbers = {"output_scale": output_scale, "output_zero_point": output_zero_point}
        numbers |= {"multipliers": multipliers, "shifts": shifts}
        requantizing = {name: each for name, each in numbers.items() if each is not None}
        if requantizing or requantize != "onnx":
            requantizing = deepcopy(
                requantizing | {"requantize": requantize, "activation": activation}
            )
        self._layer = _KeptLayer(given, bias, read_activation(activation), requantizing)
        self._find = prepared("x", "out")(self._layer.prepare)

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Multiply the last axis of `x`, into `out` if that is given."""
        signature, x = admit(x)
        if out is None:
            return self._find(signature, None)(x, None, None)
        out_signature, destination = admit_output(out)
        self._find(signature, out_signature)(x, None, destination)
        return out

    def requantization(self, x: Any) -> Requantization:
        """The multipliers, shifts and limits that turn sums into results, for a quantized `x`."""
        return self._layer.conv.requantization(x)

    def __repr__(self) -> str:
        form = self._layer.form
        return f"Linear({form.dtype} weight of the shape {form.shape[::-1]})"

    def __getstate__(self) -> "_KeptLayer":
        return self._layer

    def __setstate__(self, layer: "_KeptLayer") -> None:
        self._layer, self._find = layer, prepared("x", "out")(layer.prepare)


class _KeptLayer:
    """What a `Linear` keeps. Its weights are in panels, or else as they came, but never both.

    `form` is theirs as the right-hand side of a product, inputs x outputs.
    """

    def __init__(
        self, weight: Operand, bias: Tensor | None, activation: Limits, requantizing: dict[str, Any]
    ) -> None:
        self._bias, self._activation, self._requantizing = bias, activation, requantizing
        self._packed: PackedWeights | None = None
        if weight.dtype.is_block:
            self.form = Form.dense(weight.dtype, weight.shape[::-1], packs=True)
            self._packed = pack_blocks(weight)
        else:
            self.form = permute(weight, (1, 0)).form
            if weight.form.size and weight.shape[1] <= MOST_DEPTH:
                self._packed = PackedWeights.of(weight)
        self._unpacked = None if self._packed else _packed_copy(weight)
        # Only a product of integers reads the scales in their own types.
        self._scaling = _copied_scales(weight) if has_integer_terms(self.form, 0) else None
        if requantizing:
            _ = self.conv  # It checks those options.

    def prepare(self, x: Argument, out: Argument | None) -> Multiply:
        depth = self.form.shape[0]
        if x.form.shape[-1:] != (depth,):
            raise Error(
                f"x's last axis must have the weight's {depth:,} inputs, "
                f"but x has the shape {x.form.shape}."
            )
        weight = Argument(self.form, "narrowcast", operator.attrgetter("operand.addresses"))
        if self._is_convolution(x.form):
            return functools.partial(_convolve, self.conv)
        if self._requantizing:
            raise Error(
                f"{option('multipliers' if 'shifts' in self._requantizing else 'output_scale')} "
                "needs x and weight to be integers of at most 8 bits, or x to be int16, "
                f"but they are {x.form.dtype} and {self.form.dtype}. Quantize them."
            )
        if self._is_exact(x.form):
            call = prepare_integers(x, weight, out, self._integer_bias(), self._integer_limits())
        elif self._packed:
            return prepare_floats(x, weight, out, self._end(x.form), self._packed)
        else:
            call = prepare_floats(
                x, weight._replace(form=self._right.operand.form), out, self._end(x.form)
            )
        right = self._right
        return lambda x, _, out: call(x, right, out)

    @functools.cached_property
    def conv(self) -> Conv:
        """Convolution has the kernels for bytes, and the rules for requantizing."""
        filters = Tensor(add_axis(self._weight(), 2))
        options = {"channel_axis": -1, "activation": self._activation, **self._requantizing}
        return Conv(filters, self._bias, **options)

    @functools.cached_property
    def _right(self) -> Tensor:
        return Tensor(permute(self._weight(), (1, 0)))

    def _weight(self) -> Operand:
        if self._unpacked:
            return self._unpacked
        assert self._packed
        form = Form.dense(self.form.dtype, self.form.shape[::-1], packs=True)
        if not has_integer_terms(self.form, 0):
            raise Error(
                f"Only integer weights with one scale, or one for each output, are requantized, "
                f"but these are {self.form.dtype}{' with other scales' * bool(self.form.scaling)}."
            )
        return Operand.of(self._packed.planes()[0])._replace(form=form).scaled(self._scaling)

    def _has_integer_bias(self) -> bool:
        return self._bias is None or self._bias.dtype.is_integer

    def _is_convolution(self, x: Form) -> bool:
        if not (has_exact_sums(x.dtype, self.form.dtype) and is_small_integer(self.form.dtype)):
            return False
        if x.dtype is INT16 and self._is_exact(x) and not self._requantizing:
            return False  # The product takes any bias that fits int64.
        sides = zip(x.scaling.block, x.shape, strict=True) if x.scaling else ()
        has_one_scale = all(side is None or side >= size for side, size in sides)
        is_plain = is_exact(x, self.form) and has_one_scale and self._has_integer_bias()
        return bool(self._requantizing) or (is_plain and x.size > 0 and 0 not in self.form.shape)

    def _is_exact(self, x: Form) -> bool:
        """A bias or a clamp has real values, which scaled sums of integers cannot take exactly."""
        has_scales = (
            x.scaling
            or self.form.scaling
            or (self._bias is not None and self._bias.operand.scaling)
        )
        is_bare = self._bias is None and self._activation == _NO_LIMITS
        return is_exact(x, self.form) and (is_bare or (self._has_integer_bias() and not has_scales))

    def _integer_bias(self) -> NDArray[Any] | None:
        return None if self._bias is None else real_values(self._bias.operand)

    def _integer_limits(self) -> tuple[int, int] | None:
        if self._activation == _NO_LIMITS:
            return None
        low, high = (round(min(max(end, INT64.min), INT64.max)) for end in self._activation)
        return low, high

    def _end(self, x: Form) -> LayerEnd:
        dtype, outputs = input_dtype(float_dot(x, self.form)).storage, self.form.shape[1]
        bias = np.zeros(outputs + _WIDEST_PANEL, dtype)
        with np.errstate(over="ignore"):
            bias[:outputs] = 0 if self._bias is None else real_values(self._bias.operand)
            return LayerEnd(bias, np.array(self._activation, dtype))

    def __getstate__(self) -> dict[str, Any]:
        return {name: kept for name, kept in vars(self).items() if name not in ("conv", "_right")}


def _convolve(conv: Conv, x: Any, _: None, out: Any) -> Any:
    """The rows are the pixels of one image, and the inputs its channels."""
    *rows, depth = x.shape
    result = conv(x.reshape(1, math.prod(rows), depth))
    result = result.reshape(*rows, result.shape[-1])
    if out is not None:
        sums, destination = as_operand(result), as_operand(out, "out")
        check_output(destination.form, sums.dtype, sums.shape)
        check_unscaled(destination.form)
        transfer(sums.scaled(None), destination)
    return result


def _packed_copy(weight: Operand) -> Operand:
    form = Form.dense(weight.dtype, weight.shape, packs=True)
    return copy(weight.scaled(None), form).scaled(_copied_scales(weight))


def _copied_scales(weight: Operand) -> Scaling[Operand] | None:
    return weight.scaling and weight.scaling.map(
        lambda part: copy(part, Form.dense(part.dtype, part.shape))
    )
