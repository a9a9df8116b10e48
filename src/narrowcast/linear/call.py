"""`matmul`, and the prepared calls that it shares with `Linear`."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT64
from narrowcast.errors import Error
from narrowcast.jit import F32, F64
from narrowcast.jit.dot import Dot
from narrowcast.jit.launcher import address_of
from narrowcast.linear.gemm import (
    MOST_DEPTH,
    Gemm,
    is_better_transposed,
    is_direct,
    oversized_side,
    plan_gemm,
)
from narrowcast.linear.ggml import pack_blocks, stays_packed
from narrowcast.linear.integers import exact_sums, is_exact, sum_dtype, sum_scaling
from narrowcast.linear.pieces import LayerEnd, multiply
from narrowcast.linear.shapes import ProductShape, float_result
from narrowcast.linear.vectors import plan_vector_product
from narrowcast.linear.weights import PackedWeights, PanelLayout
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.block_tensor import BlockTensor
from narrowcast.tensor.calls import Argument, admit, admit_output, prepared, signature_of
from narrowcast.tensor.outputs import check_output, result_allocator
from narrowcast.walk.transfer import transfer

Multiply = Callable[[Any, Any, Any], Any]
"""Takes a, b and `out` or None, each admitted."""

# Under this many values, lining a result up with the cache costs more than it saves.
_ALIGNED_VALUES = 1 << 14


def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a @ b` with NumPy's shapes and broadcasting, for arrays and `Tensor`s of any two formats.

    Floats are summed in float32, within `narrowcast.linear.allowed_error`, or in float64 if a side
    is that. Integers are summed exactly: in int32 if both sides have at most 8 bits, else in int64.

    >>> matmul([[1, 2], [3, 4]], [10, 1])
    array([12, 34])
    """
    b_signature, b = _admit_blocks(b, "b", 0) if type(b) is BlockTensor else admit(b, "b")
    may_transpose = type(a) is BlockTensor and b.ndim <= 2 and type(b) is not BlockTensor
    a_signature, a = _admit_blocks(a, "a", 1) if may_transpose else admit(a, "a")
    out_signature, destination = (None, None) if out is None else admit_output(out)
    result = _prepare(a_signature, b_signature, out_signature)(a, b, destination)
    return result if out is None else out


def _admit_blocks(x: BlockTensor, name: str, summed: int) -> tuple[Hashable, Any]:
    if stays_packed(x, summed):
        return signature_of(x, Form.dense(x.dtype, x.shape, packs=True)), x
    return admit(x, name)


@prepared("a", "b", "out")
def _prepare(a: Argument, b: Argument, out: Argument | None) -> Multiply:
    if is_exact(a.form, b.form):
        return prepare_integers(a, b, out)
    if b.form.dtype.is_block:
        return _on_operands(a, b, out, _multiply_by_blocks)
    is_codes = is_better_transposed(a.form, b.form, float_dot(a.form, b.form))
    if a.form.dtype.is_block or (is_codes and not _is_vector_product(a, b)):
        return _on_operands(a, b, out, _multiply_transposed)
    return prepare_floats(a, b, out)


def _is_vector_product(a: Argument, b: Argument) -> bool:
    result = _float_result_form(a, b, None)
    return plan_vector_product(a.form, b.form, result, float_dot(a.form, b.form)) is not None


def _gives_torch(a: Argument, b: Argument) -> bool:
    """A NumPy array says more of what the caller works in than the origin of a `Tensor` does."""
    libraries = a.library, b.library
    return "torch" in libraries or ("numpy" not in libraries and (a.gives_torch or b.gives_torch))


def _on_operands(
    a: Argument, b: Argument, out: Argument | None, fill: Callable[[Any, Any, Operand, Dot], None]
) -> Multiply:
    """A float product that looks at its arrays anew in every call."""
    form, dot = _float_result_form(a, b, out), float_dot(a.form, b.form)
    allocate = result_allocator(form, _gives_torch(a, b))

    def call(left: Any, right: Any, out: Any) -> Any:
        result = allocate()[0] if out is None else out
        fill(left, right, as_operand(result), dot)
        return result

    return call


def _multiply_by_blocks(a: Any, b: BlockTensor, out: Operand, dot: Dot) -> None:
    multiply(as_operand(a), pack_blocks(b.blocks), out, dot)


def _multiply_transposed(a: Any, b: Any, out: Operand, dot: Dot) -> None:
    """As (b.T @ a.T).T, so that a is the side that stays packed."""
    weights = pack_blocks(a.blocks) if isinstance(a, BlockTensor) else _flipped(as_operand(a))
    multiply(_flipped(as_operand(b)), weights, _flipped(out), dot)


def _flipped(operand: Operand) -> Operand:
    return permute(operand, range(len(operand.shape))[::-1])


def float_dot(a: Form, b: Form) -> Dot:
    return Dot.of_floats(F64 if float_result(a, b) is FLOAT64 else F32)


def prepare_floats(
    a: Argument,
    b: Argument,
    out: Argument | None,
    end: LayerEnd | None = None,
    packed: PackedWeights | None = None,
) -> Multiply:
    """If b is `packed`, the call ignores the b that it is given."""

    is_vector = end is None and _is_vector_product(a, b)

    def fill(left: Any, right: Any, result: Operand, dot: Dot) -> None:
        if is_vector:  # Where `out` lies must not change the order of adding.
            transfer(as_operand(matmul(left, right)), result)
        else:
            multiply(as_operand(left), packed or as_operand(right), result, dot, end)

    in_pieces, form = _on_operands(a, b, out, fill), _float_result_form(a, b, out)
    right_form, dot = packed.form if packed else b.form, float_dot(a.form, b.form)
    if is_vector:
        gemm = plan_vector_product(a.form, b.form, form, dot)
    else:
        gemm = _whole_gemm(a.form, right_form, form, dot, end is not None)
    if gemm is None:
        return in_pieces
    gives_torch = _gives_torch(a, b)
    allocate = result_allocator(form, gives_torch, is_aligned=form.size >= _ALIGNED_VALUES)
    run, read_a, read_b, (bias, limits) = gemm.run, a.buffers, b.buffers, end or (0, 0)
    if packed:
        read_b = lambda _: packed.addresses  # noqa: E731
    elif b.form.scaling:
        read_b = lambda tensor: gemm.buffers_of(tensor.operand)  # noqa: E731

    def into_new(left: Any, right: Any, _: None) -> Any:
        result, buffer = allocate()
        run(read_a(left), read_b(right), buffer, bias, limits)
        return result

    if out is None:
        return into_new
    overlaps_a, overlaps_b = (
        functools.partial(_overlap, *_near(form, each.form)) for each in (a, b)
    )

    def into_out(left: Any, right: Any, result: Any) -> None:
        lefts, rights, (buffer,) = read_a(left), read_b(right), out.buffers(result)
        if overlaps_a(buffer, lefts[0]) or (not packed and overlaps_b(buffer, rights[0])):
            in_pieces(left, right, result)
        else:
            run(lefts, rights, buffer, bias, limits)

    return into_out


def prepare_integers(
    a: Argument,
    b: Argument,
    out: Argument | None,
    bias: NDArray[Any] | None = None,
    limits: tuple[int, int] | None = None,
) -> Multiply:
    shape = ProductShape.of(a.form.shape, b.form.shape)
    form = _result_form(Form.dense(sum_dtype(a.form, b.form), shape.result), out)
    gives_torch = _gives_torch(a, b)
    allocate = result_allocator(form, gives_torch)

    def call(left: Any, right: Any, out: Any) -> Any:
        sides = as_operand(left, "a"), as_operand(right, "b")
        sums, scaling = exact_sums(*sides, bias), sum_scaling(*sides)
        if limits:
            low, high = (min(max(end, int(form.dtype.min)), int(form.dtype.max)) for end in limits)
            sums = np.asarray(sums.clip(low, high))
        if out is None and scaling:
            scaled = Tensor(Operand.of(sums).scaled(scaling))
            scaled.gives_torch = gives_torch
            return scaled
        if out is None and not gives_torch:
            return sums
        result = allocate()[0] if out is None else out
        transfer(Operand.of(sums), as_operand(result))
        return result

    return call


def _float_result_form(a: Argument, b: Argument, out: Argument | None) -> Form:
    shape = ProductShape.of(a.form.shape, b.form.shape).result
    return _result_form(Form.dense(float_result(a.form, b.form), shape), out)


def _result_form(result: Form, out: Argument | None) -> Form:
    if out is None:
        result.check_size()
        return result
    check_output(out.form, result.dtype, result.shape)
    check_unscaled(out.form)
    return out.form


def check_unscaled(out: Form) -> None:
    if out.scaling:
        raise Error("out takes plain values or codes, so it must not have scales. Pass its .codes.")


def _whole_gemm(a: Form, b: Form | PanelLayout, out: Form, dot: Dot, is_layer: bool) -> Gemm | None:
    """The product as one piece, if it can be."""
    shape = ProductShape.of(a.shape, b.shape)
    if not (out.size and 0 < shape.depth <= MOST_DEPTH):
        return None
    if oversized_side(a, b, dot) or not is_direct(out, shape, len(b.shape)):
        return None
    return plan_gemm(a, b, out, dot, is_layer)


def _near(out: Form, side: Form) -> tuple[int, int]:
    """The distances from out's address to a side's, between which the two may share memory."""
    (low, high), (side_low, side_high) = out.extent(), side.extent()
    return low - side_high, high - side_low


def _overlap(nearest: int, farthest: int, out: Any, side: Any) -> bool:
    start = out if isinstance(out, int) else address_of(out)
    return nearest < (side if isinstance(side, int) else address_of(side)) - start < farthest
