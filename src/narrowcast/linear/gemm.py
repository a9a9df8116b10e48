"""One run of the product's job, after converting any side that its kernels cannot read in place."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from narrowcast.dtypes import DTYPES, DType
from narrowcast.jit import F32, plan_cache
from narrowcast.jit.dot import Dot
from narrowcast.layout import Shape
from narrowcast.linear.coded import CodedPanels
from narrowcast.linear.epilogue import StoreResult
from narrowcast.linear.shapes import ProductShape
from narrowcast.linear.tasks import FEW_ROWS, StackSteps, plan_tasks
from narrowcast.linear.weights import PanelLayout, Storage
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute
from narrowcast.product.workspace import Areas, round_up, scratch
from narrowcast.walk.transfer import DECODING, plan_transfer
from narrowcast.walk.transfer_kernel import Rules

Buffers = Sequence[Any]

# The most values of one side that are converted at a time. They then stay in the last cache.
PIECE_VALUES = 1 << 21
# Keeps a float32 sum within the accuracy rule, and a panel within 16 MB.
MOST_DEPTH = 1 << 16
# Decoding fewer values than this takes no longer than making transposed views.
_TRANSPOSED_VALUES = 1 << 18


class Gemm(NamedTuple):
    run: Callable[[Buffers, Buffers, Any, Any, Any], object]
    """Takes the buffers of a and of b, and then out, the bias and the limits."""
    coded: CodedPanels | None
    """The format in which it packs b, if b's codes are read in place."""

    def buffers_of(self, b: Operand) -> Buffers:
        if self.coded is None:
            return b.addresses
        return [b.address, *self.coded.factor_planes(permute(b, (1, 0)))]


def input_dtype(dot: Dot) -> DType:
    return DTYPES[f"{'float' if dot.inputs.is_float else 'int'}{dot.inputs.bits}"]


def is_direct(out: Form, shape: ProductShape, b_rank: int) -> bool:
    """Whether kernels can write a result that lies like this."""
    has_rows = b_rank == 1 or shape.columns == 1 or out.strides[-1] == out.width
    rows = _result_stack(out, shape, b_rank)
    return has_rows and not out.is_swapped and (b_rank > 2 or row_stride(rows) is not None)


def oversized_side(a: Form, b: Form | PanelLayout, dot: Dot) -> str | None:
    """A side that has to be converted, and has too many values to be converted at once."""
    if a.size > max(PIECE_VALUES, a.shape[-1]) and not _has_plain_rows(a, dot, len(b.shape)):
        return "a"
    is_large = isinstance(b, Form) and b.size > max(PIECE_VALUES, a.shape[-1])
    return "b" if isinstance(b, Form) and is_large and not _reading(b, dot)[0] else None


def is_better_transposed(a: Form, b: Form, dot: Dot) -> bool:
    """Whether a is a large matrix of codes that few columns meet. Only b is read as codes."""
    if len(a.shape) != 2 or len(b.shape) > 2 or a.size < _TRANSPOSED_VALUES:
        return False
    return math.prod(b.shape[1:]) <= FEW_ROWS and _reading(_transposed(a), dot)[1] is not None


@plan_cache
def plan_gemm(a: Form, b: Form | PanelLayout, out: Form, dot: Dot, is_layer: bool) -> Gemm:
    """No size is 0, the depth is at most `MOST_DEPTH`, and out `is_direct`."""
    shape, areas = ProductShape.of(a.shape, b.shape), Areas()
    convert_a = convert_b = None
    if not _has_plain_rows(a, dot, len(b.shape)):
        convert_a, a = plan_conversion(a, len(a.shape) - 1, dot, areas)
    if isinstance(b, PanelLayout):
        layout, storage, b_steps = b, None, StackSteps((), 0)
    else:
        if not _reading(b, dot)[0]:
            convert_b, b = plan_conversion(b, _consecutive_axis(b, dot), dot, areas)
        storage, coded = _reading(b, dot) if convert_b is None else (_storage(b), None)
        layout = PanelLayout.of(dot, coded, shape.depth, shape.columns)
        right = _as_stack(b, (*shape.batch, *layout.shape), [-1] if len(b.shape) == 1 else [])
        b_steps = _steps(right, -2 if storage == "by_row" else -1)
    left = _as_stack(a, (*shape.batch, shape.rows, shape.depth))
    result = _result_stack(out, shape, len(b.shape))
    batch, rows, steps = shape.batch, shape.rows, (_steps(left), b_steps, _steps(result))
    if len(b.shape) <= 2:  # One b serves every row, so the whole stack is one matrix.
        strides = (row_stride(left) or 0, b_steps.stride, row_stride(result) or 0)
        batch, rows = (), math.prod(batch) * rows
        steps = StackSteps((), strides[0]), StackSteps((), strides[1]), StackSteps((), strides[2])
    job, size = plan_tasks(
        batch, rows, dot, layout, storage, steps, StoreResult(out.dtype, is_layer)
    )
    start, size = areas.size, areas.size + size

    def run(a: Buffers, b: Buffers, out: Any, bias: Any, limits: Any) -> None:
        memory = scratch(size)
        if start:
            a = convert_a(a, memory) if convert_a else a
            b = convert_b(b, memory) if convert_b else b
            memory = memory[start:]
        job.run(a[0], out, memory, bias, limits, *b)

    return Gemm(run, layout.coded if storage else None)


def _holds_words(form: Form, dot: Dot) -> bool:
    return form.dtype is input_dtype(dot) and not (form.scaling or form.is_swapped)


def _is_consecutive(form: Form, axis: int) -> bool:
    return form.shape[axis] == 1 or form.strides[axis] == form.width


def _has_plain_rows(a: Form, dot: Dot, b_rank: int) -> bool:
    has_rows = _holds_words(a, dot) and _is_consecutive(a, -1) and a.shape[-1] % dot.depth == 0
    return has_rows and (b_rank > 2 or row_stride(a) is not None)


def _storage(b: Form) -> Storage | None:
    if _is_consecutive(b, max(len(b.shape) - 2, 0)):
        return "by_column"
    return "by_row" if len(b.shape) > 1 and _is_consecutive(b, -1) else None


def _reading(b: Form, dot: Dot) -> tuple[Storage | None, CodedPanels | None]:
    """How b is packed from where it lies. No storage means that it must be converted first."""
    storage = _storage(b)
    if _holds_words(b, dot) and dot.depth == 1:
        return storage, None
    is_by_word = len(b.shape) == 2 and b.strides[1] % 8 == 0 and not (b.phase or b.is_swapped)
    may_be_coded = storage == "by_column" and is_by_word and dot.sums == F32
    coded = CodedPanels.of(_transposed(b)) if may_be_coded else None
    return storage if coded else None, coded


def _transposed(matrix: Form) -> Form:
    scaling = matrix.scaling
    scaling = scaling and scaling.map(_transposed)._replace(block=scaling.block[::-1])
    return matrix._replace(shape=matrix.shape[::-1], strides=matrix.strides[::-1], scaling=scaling)


def _consecutive_axis(b: Form, dot: Dot) -> int:
    """Converting is quickest if it keeps b's order. A word of several values needs columns."""
    last = len(b.shape) - 1
    return last if dot.depth == 1 and _storage(b) == "by_row" else max(last - 1, 0)


def plan_conversion(
    source: Form, inner: int, dot: Dot, areas: Areas
) -> tuple[Callable[[Buffers, Any], Buffers], Form]:
    """What copies a side's real values into scratch, in whole words along `inner`; and its form."""
    order = [*(axis for axis in range(len(source.shape)) if axis != inner), inner]
    padded = [round_up(n, dot.depth) if at == inner else n for at, n in enumerate(source.shape)]
    room = Form.dense(input_dtype(dot), tuple(padded), order)
    form, size = room._replace(shape=source.shape), room.dtype.nbytes(room.size)
    walk = plan_transfer((("source", source),), form, DECODING if source.scaling else Rules())
    start, is_padded = areas.add(size), form != room

    def convert(buffers: Buffers, memory: Any) -> Buffers:
        converted = memory[start : start + size]
        if is_padded:
            converted.fill(0)
        walk.run(*buffers, converted)
        return (converted,)

    return convert, form


def _as_stack(form: Form, shape: Shape, lacking: Sequence[int] = ()) -> Form:
    """In a stack's full shape, with a stride of 0 where it is broadcast or is `lacking` an axis."""
    axes = zip(form.shape, form.strides, strict=True)
    strides = [stride if size > 1 else 0 for size, stride in axes]
    for axis in sorted(lacking, reverse=True):
        strides.insert(len(strides) + 1 + axis, 0)
    return form._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))


def _result_stack(out: Form, shape: ProductShape, b_rank: int) -> Form:
    lacking = [-1] if b_rank == 1 else []
    if len(out.shape) + len(lacking) < len(shape.batch) + 2:
        lacking.append(-2)
    return _as_stack(out, (*shape.batch, shape.rows, shape.columns), lacking)


def _steps(stack: Form, axis: int = -2) -> StackSteps:
    return StackSteps(tuple(stride // 8 for stride in stack.strides[:-2]), stack.strides[axis] // 8)


def row_stride(form: Form) -> int | None:
    """The bytes from each row to the next through the whole stack, if they are always the same."""
    axes = [axis for axis in zip(form.shape[:-1], form.strides, strict=False) if axis[0] > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] // 8 if axes else 0
