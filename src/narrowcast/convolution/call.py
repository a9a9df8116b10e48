"""A layer's call on inputs of one form, worked out once so that repeating it costs microseconds."""

import ctypes
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from narrowcast.convolution.execution import Engine, channels_last, run_reference
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.problem import Problem
from narrowcast.elementwise.form import Form, Scaling
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import copy, real_values
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.tensor import Tensor, as_operand, as_target
from narrowcast.tensor.outputs import allocator
from narrowcast.tensor.pytorch import is_torch

Allocate = Callable[[], tuple[Any, int]]
"""Returns a new result and its address."""


class Call:
    def __init__(
        self, problem: Problem, geometry: Geometry, engine: Engine | None, x: Any, source: Operand
    ) -> None:
        """Without an `engine` the reference runs."""
        self._problem, self._geometry, self._engine = problem, geometry, engine
        self._source = problem.readable(source).form
        dtype, scaling = problem.arithmetic.result, problem.result_scaling
        shape, order = geometry.output_shape, source.form.order
        self._result = Form.dense(dtype, shape, order, packs=scaling is not None)
        self._allocate = _allocator(x, self._result, scaling)
        self._launchers: dict[Form, Callable[[Any, Any], None] | None] = {}

    def __call__(self, source: Operand, out: Any) -> Any:
        if out is None:
            result, address = self._allocate()
            form = self._result
        else:
            result, target = out, self._as_target(out)
            address, form = target.address, target.form
            if source.overlaps(target):
                codes = copy(
                    source.scaled(None), Form.dense(source.dtype, source.shape, source.form.order)
                )
                self._run_in_pieces(codes.scaled(source.scaling), target)
                return out
        if form not in self._launchers:
            self._launchers[form] = self._launcher(form)
        if launch := self._launchers[form]:
            launch(source.address, address)
        else:
            self._run_in_pieces(source, as_operand(result).scaled(None))
        return result

    def _launcher(self, target: Form) -> Callable[[Any, Any], None] | None:
        order = self._geometry.window.axis_order
        forms = channels_last(self._source, order), channels_last(target, order)
        return self._engine.launcher(self._geometry, *forms) if self._engine else None

    def _run_in_pieces(self, source: Operand, target: Operand) -> None:
        if self._engine:
            self._engine.run_in_pieces(self._geometry, self._problem.readable(source), target)
        else:
            run_reference(self._problem, self._geometry, self._problem.readable(source), target)

    def _as_target(self, out: Any) -> Operand:
        """A plain array takes a quantized result's codes. A `Tensor` must have its scales."""
        target = as_target(out, dtype=self._result.dtype, shape=self._result.shape)
        if target.scaling is None:
            return target
        if not _is_same(target.scaling, self._problem.result_scaling):
            raise Error(
                "out must have the result's scale and zero point, or be a plain array, but has the "
                f"scale {Tensor(target).scale} and the zero point {Tensor(target).zero_point}."
            )
        return target.scaled(None)


def scale_key(source: Operand) -> Hashable:
    """The first scale and zero point, which are all that an exact convolution allows."""
    parts = source.scaling.parts if source.scaling else ()
    return tuple(
        [ctypes.string_at(part.address, part.dtype.itemsize) for part in parts if part.form.size]
    )


def _is_same(given: Scaling[Operand], wanted: Scaling[Operand] | None) -> bool:
    def values(scaling: Scaling[Operand]) -> list[Any]:
        parts = zip(scaling[1:], (1, 0, 1), strict=True)
        return [real_values(part) if part else default for part, default in parts]

    if wanted is None or given.block != wanted.block:
        return False
    return all(np.all(a == b) for a, b in zip(values(given), values(wanted), strict=True))


def _allocator(like: Any, form: Form, scaling: Scaling[Operand] | None) -> Allocate:
    """Results start on a cache line: a kernel's stores, and the next layer's loads, then each
    touch one line instead of two."""
    if scaling is None and is_torch(like):
        new_tensor = allocator(like, form)
        return lambda: (tensor := new_tensor(), tensor.data_ptr())
    size = form.dtype.nbytes(form.size) + CACHE_LINE
    if scaling is None:
        dtype, strides = form.dtype.numpy, tuple(stride // 8 for stride in form.strides)

        def new_array() -> tuple[Any, int]:
            room = np.empty(size, np.uint8)
            start = -(address := address_of(room)) % CACHE_LINE
            return np.ndarray(form.shape, dtype, room, start, strides), address + start

        return new_array
    scaled = form._replace(scaling=scaling.map(lambda part: part.form))
    new_room = np.zeros if form.is_packed else np.empty

    def new_quantized() -> tuple[Any, int]:
        room = new_room(size, np.uint8)
        address = -(-address_of(room) // CACHE_LINE) * CACHE_LINE
        return Tensor(Operand(scaled, address, room, True, scaling)), address

    return new_quantized
