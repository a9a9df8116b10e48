"""Running a plan on inputs of one form: where the result goes, and the job that makes it.

The engine runs it whole wherever it can read and write the arrays. Otherwise it goes a few images
at a time through copies, so that scratch does not grow with the batch.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.box_job import BoxJob
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.planner import ConvPlan, is_native, plan_job
from narrowcast.errors import Error
from narrowcast.jit import plan_cache
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute, view
from narrowcast.product.workspace import scratch
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import Argument, admit_output
from narrowcast.tensor.outputs import check_output, result_allocator
from narrowcast.walk.transfer import copy, real_values, transfer

Convolve = Callable[..., Any]
"""Takes an admitted x, and `out` or None. Without `out` it may take `Buffers.residual` too."""
Reference = Callable[[Geometry, NDArray[Any], int], NDArray[Any]]
"""From some images and the first one's number, their unrounded results. Channels are last."""

# How many values are copied at a time, unless one image has more.
_PIECE_VALUES = 1 << 20


class Constants(NamedTuple):
    """All that a call reads besides its input: `buffers` for kernels, or else a `reference`."""

    buffers: tuple[Any, ...] = ()
    """Packed weights, bias, activation limits, requantization table and the padding's value."""
    scaling: Scaling[Operand] | None = None
    """The result's."""
    reference: Reference | None = None


class Filters:
    """A `Conv` keeps one for life. `conv` makes one for each call, since arrays may change."""

    def __init__(self, weight: Any, bias: Any) -> None:
        self.weight, self.bias = weight, bias
        self.derived: dict[str, Any] = {}
        """What is worked out from their values, such as the packing for each method."""


class ConvCall:
    """It knows no weight's value, so layers share it. `scaling` is the result's, and so is the
    `order` of the axes in memory, which is x's by default."""

    def __init__(
        self,
        plan: ConvPlan,
        x: Form,
        gives_torch: bool,
        scaling: Scaling[Form] | None = None,
        order: Shape | None = None,
    ) -> None:
        self._plan = plan
        # Integers are summed as codes, and floats as real values.
        self._source = x._replace(scaling=None) if plan.arithmetic.is_exact else x
        self._result = Form.dense(
            plan.arithmetic.result, plan.output_shape, order or x.order, packs=scaling is not None
        )
        # If vectors spanned two cache lines, a depthwise layer would take half as long again.
        self._allocate = result_allocator(
            self._result._replace(scaling=scaling), gives_torch, is_aligned=True
        )
        self._job = self._job_into(self._result)

    def bind(self, argument: Argument, constants: Constants) -> Convolve:
        job, allocate, read = self._job, self._allocate, argument.buffers
        buffers, scaling, _ = constants

        def convolve(x: Any, out: Any, residual: Any = 0) -> Any:
            if out is not None:
                self._run_into(as_operand(x), constants, codes_of(out, self._result, scaling))
                return out
            result, address = allocate(scaling)
            if job:
                job.run(read(x)[0], address, residual, scratch(job.scratch_bytes), *buffers)
            else:
                assert not residual
                self._run_in_pieces(
                    as_operand(x), constants, Operand(self._result, address, result)
                )
            return result

        return convolve

    def _run_into(self, source: Operand, constants: Constants, destination: Operand) -> None:
        job = self._job if destination.form == self._result else self._job_into(destination.form)
        if source.overlaps(destination):
            form = Form.dense(source.dtype, source.shape, source.form.order)
            source, job = copy(source.scaled(None), form).scaled(source.scaling), None
        if job:
            _run_job(job, source, constants, destination)
        else:
            self._run_in_pieces(source, constants, destination)

    def _job_into(self, destination: Form) -> BoxJob | None:
        order = self._plan.geometry.window.axis_order
        forms = [
            form._replace(
                shape=tuple([form.shape[axis] for axis in order]),
                strides=tuple([form.strides[axis] for axis in order]),
            )
            for form in (self._source, destination)
        ]
        if self._plan.method is None or not (
            is_native(forms[0]) and is_native(forms[1], is_written=True)
        ):
            return None
        return plan_job(self._plan, *forms)

    def _run_in_pieces(self, source: Operand, constants: Constants, destination: Operand) -> None:
        plan = self._plan
        source = source.scaled(None) if plan.arithmetic.is_exact else source
        for piece, first_image, inputs, outputs in _pieces(plan.geometry, source, destination):
            if constants.reference:
                sums = constants.reference(piece, real_values(inputs), first_image)
                transfer(Operand.of(sums), outputs)
                continue
            if not is_native(inputs.form):
                inputs = copy(inputs, Form.dense(plan.arithmetic.source, inputs.shape))
            results = outputs
            if not is_native(outputs.form, is_written=True):
                results = Operand.empty(Form.dense(outputs.dtype, outputs.shape))
            job = plan_job(plan._replace(geometry=piece), inputs.form, results.form)
            _run_job(job, inputs, constants, results)
            if results is not outputs:
                transfer(results, outputs)


conv_call = plan_cache(ConvCall)


def zero_bias(plan: ConvPlan) -> NDArray[Any]:
    """Longer than the filters, since kernels read the last panel whole."""
    spare = plan.method.channels.panel_width if plan.method else 0
    sums = (plan.method or plan.arithmetic).dot.sums
    return np.zeros(plan.geometry.window.filters + spare, f"float{sums.bits}")


def _run_job(job: BoxJob, source: Operand, constants: Constants, destination: Operand) -> None:
    job.run(source.address, destination.address, 0, scratch(job.scratch_bytes), *constants.buffers)


def _pieces(
    geometry: Geometry, source: Operand, destination: Operand
) -> Iterator[tuple[Geometry, int, Operand, Operand]]:
    """Runs of images, with the first one's number, and views whose channels are last."""
    operands = [permute(each, geometry.window.axis_order) for each in (source, destination)]
    images = max(1, _PIECE_VALUES // max(1, *(math.prod(each.shape[1:]) for each in operands)))
    for first in range(0, geometry.batch if destination.form.size else 0, images):
        picked = range(first, min(first + images, geometry.batch))
        inputs, outputs = (view(each, [picked, *map(range, each.shape[1:])]) for each in operands)
        yield geometry._replace(batch=len(picked)), first, inputs, outputs


def codes_of(out: Any, form: Form, scaling: Scaling[Operand] | None) -> Operand:
    """`out` must be a plain array, or a `Tensor` that has the result's own scales."""
    destination = as_operand(admit_output(out)[1], "out")
    destination.check_writable("out")
    check_output(destination.form, form.dtype, form.shape)
    if destination.scaling is None:
        return destination
    if destination.scaling is not scaling and not _is_same(destination.scaling, scaling):
        given = Tensor(destination)
        raise Error(
            "out must have the result's scale and zero point, or be a plain array, but has the "
            f"scale {given.scale} and the zero point {given.zero_point}."
        )
    return destination.scaled(None)


def _is_same(given: Scaling[Operand], wanted: Scaling[Operand] | None) -> bool:
    def values(scaling: Scaling[Operand]) -> list[Any]:
        parts = (scaling.scale, 1), (scaling.zero_point, 0), (scaling.global_scale, 1)
        return [real_values(part) if part else default for part, default in parts]

    if wanted is None or given.block != wanted.block:
        return False
    return all(np.all(a == b) for a, b in zip(values(given), values(wanted), strict=True))
