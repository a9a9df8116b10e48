"""The search for blocks that one vector lane can hold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast.codec.decoder import code_type, decode, float_format
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import DType
from narrowcast.jit import (
    F32,
    I32,
    I64,
    Pointer,
    Type,
    Vector,
    maximum,
    minimum,
    select,
    task_kernel,
)
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.records import read
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import scales_under
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand
from narrowcast.quantization.fitting import Best, reciprocal
from narrowcast.quantization.searching.pieces import Batch, Pieces
from narrowcast.quantization.searching.staging import (
    CLEAR_GAIN,
    BatchShape,
    StagedRows,
    plan_batch,
    staged,
)
from narrowcast.quantization.searching.trials import Trials, trials_for


def improve_scales(
    pieces: Pieces,
    source: Operand,
    chunk: Chunk,
    codes: DType,
    scaling: Scaling[Operand],
    *,
    has_free_zero_point: bool,
) -> None:
    """Overwrite a chunk's scales and zero points wherever better ones are found."""
    dtypes = scaling.map(lambda part: part.dtype)
    grids: list[Any] = [part.to_numpy() for part in (scaling.scale, scaling.zero_point) if part]
    overall = scaling.global_scale.address if scaling.global_scale else 0
    corner = scales_under(chunk, pieces.piece).origin
    for batch in pieces.batches(source, chunk):
        origin = tuple(at - first for at, first in zip(batch.box.origin, corner, strict=True))
        places = [grid[*batch.box._replace(origin=origin).slices, ...] for grid in grids]
        parts = [place.flatten() for place in places]
        improve = plan_improvement(pieces, batch, codes, dtypes, is_free=has_free_zero_point)
        improve(batch.values, parts[0], parts[-1], overall)
        for place, part in zip(places, parts, strict=True):
            np.copyto(place, part.reshape(place.shape))


def plan_improvement(
    pieces: Pieces, batch: Batch, codes: DType, dtypes: Scaling[DType], *, is_free: bool
) -> Callable[..., int]:
    """What takes the buffers of a batch's values, scales, zero points and global scale."""
    dtypes, is_weighted = dtypes._replace(block=()), pieces.weights is not None
    trials = trials_for(codes, dtypes, math.prod(pieces.sides), is_weighted=is_weighted)
    return plan_batch(_improve, batch, codes=codes, dtypes=dtypes, trials=trials, is_free=is_free)


@task_kernel
def _improve(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    work: Type,
    codes: DType,
    dtypes: Scaling[DType],
    trials: Trials,
    is_free: bool,
) -> None:
    overall = buffers.pointer(2, F32)[0] if dtypes.global_scale else None
    stored = [dtype for dtype in (dtypes.scale, dtypes.zero_point) if dtype]
    parts = [(buffers.pointer(at, code_type(dtype)), dtype) for at, dtype in enumerate(stored)]
    shape = read(BatchShape, parameters)
    for rows in staged(codes, work, shape, buffers.view(I64) + 3, task, thread):
        given = [decode(rows.load(pointer), dtype).to(work) for pointer, dtype in parts]
        found = _Contest(rows, dtypes, overall, trials, is_free, given).winner()
        for (pointer, dtype), value in zip(parts, found, strict=True):
            rows.store(pointer, encode(value, dtype).codes)


class _Contest:
    """A candidate is a scale, in the units of the staged values, and a zero point if there is one.

    Fitted candidates compete among themselves, and only the best is rounded and measured exactly.
    """

    def __init__(
        self,
        rows: StagedRows,
        dtypes: Scaling[DType],
        overall: Vector | None,
        trials: Trials,
        is_free: bool,
        given: list[Vector],
    ) -> None:
        self._rows, self._fitter, self._levels = rows, rows.fitter, rows.fitter.levels
        self._dtypes, self._overall, self._trials, self._is_free = dtypes, overall, trials, is_free
        scale = self._in_units(given[0])
        self._stored = Best(rows.error(scale, *given[1:]) * CLEAR_GAIN, *given)
        self._fitted = Best(rows.fitter.zero + math.inf, scale, *given[1:])

    def winner(self) -> list[Vector]:
        """The scale and any zero point, as they are stored."""
        trials, each = self._trials, self._fitter.each
        for row in each(trials.first) if trials.first else ():
            self._try(*(self._spanning(*row) if self._dtypes.zero_point else self._covering(*row)))
        for rows in trials.rounds:
            scale, *point = self._leader()
            for stretch, *shift in each(rows):
                self._try(scale / stretch, *(self._shifted(p, *shift) for p in point))
        leader = self._leader()
        for (steps,) in each([(steps,) for steps in trials.neighbours]):
            self._measure(steps, *leader)
        return self._stored.kept

    def _covering(self, stretch: Vector) -> list[Vector]:
        if self._levels.low == 0:
            return [self._fitter.high / self._levels.high / stretch]
        return [self._fitter.covering_scale() / stretch]

    def _spanning(self, below: Vector, above: Vector) -> list[Vector]:
        low, high, levels = self._fitter.low, self._fitter.high, self._levels
        if not self._is_free:
            low, high = minimum(low, 0), maximum(high, 0)
        scale = (high - low) / (below + above + (levels.high - levels.low))
        point = levels.low - below - low / scale
        return [scale, point if self._is_free else levels.nearest(point)]

    def _shifted(self, point: Vector, shift: Vector) -> Vector:
        return point + shift / 4 if self._is_free else self._levels.nearest(point + shift)

    def _leader(self) -> list[Vector]:
        if self._trials.is_fitted:
            return self._fitted.kept
        scale, *point = self._stored.kept
        return [self._in_units(scale), *point]

    def _try(self, scale: Vector, *point: Vector) -> None:
        fitter = self._fitter
        if not self._trials.is_fitted:
            self._measure(fitter.zero, scale, *point)
            return
        sums = fitter.sums(reciprocal(scale), *point)
        if self._is_free:
            fit = fitter.solve(sums)
            self._fitted.offer(fit.error, fit.scale, -fit.offset / fit.scale)
            return
        level, squared, product = sums
        for zero in point:  # Count the levels from the zero point.
            squared += zero * (zero * fitter.total_weight - 2 * level)
            product -= zero * fitter.total_value
        fitted = product / select(squared > 0, squared, math.nan)
        self._fitted.offer(-fitted * product, fitted, *point)

    def _measure(self, steps: Vector, scale: Vector, *point: Vector) -> None:
        """Offer the stored scale that lies `steps` from the nearest to `scale`."""
        dtype, real = self._dtypes.scale, scale / self._rows.unit
        if self._overall is not None:
            real /= self._overall.to(real.type)
        whole = I64 if dtype.bits > 32 else I32
        code = encode(real, dtype, overflow="saturate").codes.to(whole) + steps.to(whole)
        code = clamp(code, dtype.has_zero, dtype.max_code).to(code_type(dtype))
        stored = decode(code, dtype).to(real.type)
        if self._is_free and self._dtypes.zero_point:
            # The middle level stays where it was, though the scale was rounded.
            middle = (self._levels.low + self._levels.high) / 2
            moved = middle + (point[0] - middle) * (real / stored)
            point = (moved.to(Type("float", self._dtypes.zero_point.bits)).to(real.type),)
        self._stored.offer(self._error(stored, *point), stored, *point)

    def _error(self, stored: Vector, point: Vector | None = None) -> Vector:
        """Infinite if some code would decode to infinity."""
        scale, zero = self._in_units(stored), self._fitter.zero if point is None else point
        reach = maximum(self._levels.high - zero, zero - self._levels.low)
        is_finite = scale / self._rows.unit * reach <= float_format(scale.type).max
        return select(is_finite, self._rows.error(scale, point), math.inf)

    def _in_units(self, stored: Vector) -> Vector:
        if self._overall is not None:
            stored = (stored.to(F32) * self._overall).to(stored.type)
        return stored * self._rows.unit
