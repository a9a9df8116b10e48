"""Running a problem on arrays of one form: at once where the engine can read and write them, and
otherwise a few images at a time through copies, so that scratch does not grow with the batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from narrowcast.convolution.engine.memory import Bytes, scratch
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.planner import is_native, plan_job
from narrowcast.convolution.problem import Problem
from narrowcast.elementwise.form import Form
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import copy, real_values, transfer
from narrowcast.elementwise.views import permute, view
from narrowcast.layout import Shape

# How many values are copied at a time, unless one image has more.
_PIECE_VALUES = 1 << 20

Launch = Callable[[Any, Any], None]
"""Takes the input and the output, each as an address or a plain NumPy array."""


class Engine:
    """A problem under one method, with its weights and constants laid out."""

    def __init__(self, problem: Problem, method: Method, weights: Bytes) -> None:
        self._arithmetic, self._method = problem.arithmetic, method
        self._buffers = weights, *problem.constants(method)

    def launcher(self, geometry: Geometry, source: Form, target: Form) -> Launch | None:
        """The forms have their channels last. None if the engine cannot take them as they are."""
        if not (is_native(source) and is_native(target)):
            return None
        job = plan_job(geometry, self._arithmetic, self._method, source, target)
        weights, constants, table, padding = self._buffers

        def launch(x: Any, out: Any) -> None:
            job.run(x, out, scratch(job.scratch_bytes), weights, constants, table, padding)

        return launch

    def run_in_pieces(self, geometry: Geometry, source: Operand, target: Operand) -> None:
        for piece, _, inputs, outputs in _pieces(geometry, source, target):
            if not is_native(inputs.form):
                inputs = copy(inputs, Form.dense(self._arithmetic.source, inputs.shape))
            results = outputs
            if not is_native(outputs.form):
                results = Operand.empty(Form.dense(outputs.dtype, outputs.shape))
            launch = self.launcher(piece, inputs.form, results.form)
            assert launch
            launch(inputs.address, results.address)
            if results is not outputs:
                transfer(results, outputs)


def run_reference(problem: Problem, geometry: Geometry, source: Operand, target: Operand) -> None:
    for piece, first_image, inputs, outputs in _pieces(geometry, source, target):
        transfer(Operand.of(problem.reference(piece, real_values(inputs), first_image)), outputs)


def channels_last(form: Form, order: Shape) -> Form:
    shape, strides = (tuple([each[axis] for axis in order]) for each in (form.shape, form.strides))
    return Form(form.dtype, shape, strides, *form[3:])


def _pieces(
    geometry: Geometry, source: Operand, target: Operand
) -> Iterator[tuple[Geometry, int, Operand, Operand]]:
    """Runs of images, with the first one's number, and views whose channels are last."""
    operands = [permute(each, geometry.window.axis_order) for each in (source, target)]
    images = max(1, _PIECE_VALUES // max(1, *(math.prod(each.shape[1:]) for each in operands)))
    for first in range(0, geometry.batch if target.form.size else 0, images):
        picked = range(first, min(first + images, geometry.batch))
        inputs, outputs = (view(each, [picked, *map(range, each.shape[1:])]) for each in operands)
        yield geometry._replace(batch=len(picked)), first, inputs, outputs
