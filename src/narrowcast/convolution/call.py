"""A convolution on inputs of one form, worked out once so that repeating it costs microseconds.

The engine runs it whole wherever it can read and write the arrays. Otherwise it goes a few images
at a time through copies, so that scratch does not grow with the batch.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from narrowcast.convolution.engine.box_job import BoxJob
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.planner import Algorithm, Arithmetic, choose, is_native, plan_job
from narrowcast.convolution.problem import Loaded, Problem
from narrowcast.convolution.results import allocator, as_result
from narrowcast.jit import plan_cache
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute, view
from narrowcast.product.workspace import scratch
from narrowcast.tensor.pytorch import is_torch
from narrowcast.walk.transfer import copy, real_values, transfer

# How many values are copied at a time, unless one image has more.
_PIECE_VALUES = 1 << 20


class Call:
    """It knows no weight's value, so layers of one shape share it."""

    def __init__(
        self,
        window: Window,
        source: Form,
        arithmetic: Arithmetic,
        algorithm: Algorithm,
        result_scaling: Scaling[Form] | None,
        is_prepared: bool,
        gives_torch: bool,
    ) -> None:
        self._geometry, self._arithmetic = window.over(source.shape), arithmetic
        self.method = choose(self._geometry, arithmetic, algorithm, is_prepared)
        # Integers are summed as codes, and floats as real values.
        self._source = source._replace(scaling=None) if arithmetic.is_exact else source
        shape, packs = self._geometry.output_shape, result_scaling is not None
        self._result = Form.dense(arithmetic.result, shape, source.order, packs=packs)
        self._allocate = allocator(self._result._replace(scaling=result_scaling), gives_torch)
        self._job, self._has_scales = self._plan_job(self._result), packs

    def __call__(self, problem: Problem, loaded: Loaded, source: Operand, out: Any) -> Any:
        """`loaded` is what `problem.load` gave for this call's method."""
        if out is not None:
            self._run_into(problem, loaded, source, as_result(out, self._result, problem.scaling))
            return out
        result, address = self._allocate(problem.scaling)
        if job := self._job:
            job.run(source.address, address, scratch(job.scratch_bytes), *loaded)
        else:
            self._run_in_pieces(problem, loaded, source, Operand(self._result, address, result))
        return result

    def shortcut(self, like: Any) -> Callable[..., Any] | None:
        """`run(x, loaded)`, for a new result from a plain NumPy array or PyTorch tensor."""
        job, allocate, is_array = self._job, self._allocate, type(like) is np.ndarray
        if job is None or self._has_scales or not (is_array or is_torch(like)):
            return None

        def run(x: Any, loaded: Loaded) -> Any:
            result, address = allocate(None)
            job.run(x if is_array else x.data_ptr(), address, scratch(job.scratch_bytes), *loaded)
            return result

        return run

    def _run_into(
        self, problem: Problem, loaded: Loaded, source: Operand, destination: Operand
    ) -> None:
        job = self._job if destination.form == self._result else self._plan_job(destination.form)
        if source.overlaps(destination):
            form = Form.dense(source.dtype, source.shape, source.form.order)
            source, job = copy(source.scaled(None), form).scaled(source.scaling), None
        if job:
            job.run(source.address, destination.address, scratch(job.scratch_bytes), *loaded)
        else:
            self._run_in_pieces(problem, loaded, source, destination)

    def _plan_job(self, destination: Form) -> BoxJob | None:
        order = self._geometry.window.axis_order
        forms = [
            Form(
                form.dtype,
                tuple([form.shape[axis] for axis in order]),
                tuple([form.strides[axis] for axis in order]),
                *form[3:],
            )
            for form in (self._source, destination)
        ]
        if self.method is None or not all(map(is_native, forms)):
            return None
        return plan_job(self._geometry, self._arithmetic, self.method, *forms)

    def _run_in_pieces(
        self, problem: Problem, loaded: Loaded, source: Operand, destination: Operand
    ) -> None:
        source = source.scaled(None) if self._arithmetic.is_exact else source
        for piece, first_image, inputs, outputs in _pieces(self._geometry, source, destination):
            if self.method is None:
                sums = problem.reference(piece, real_values(inputs), first_image)
                transfer(Operand.of(sums), outputs)
                continue
            if not is_native(inputs.form):
                inputs = copy(inputs, Form.dense(self._arithmetic.source, inputs.shape))
            results = outputs
            if not is_native(outputs.form):
                results = Operand.empty(Form.dense(outputs.dtype, outputs.shape))
            job = plan_job(piece, self._arithmetic, self.method, inputs.form, results.form)
            job.run(inputs.address, results.address, scratch(job.scratch_bytes), *loaded)
            if results is not outputs:
                transfer(results, outputs)


plan_call = plan_cache(Call)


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
