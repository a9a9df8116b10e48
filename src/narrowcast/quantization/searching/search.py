"""The search for one tensor's scales, as a `Quantizer` drives it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DType, work_dtype
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.quantization.methods.affine import FullRange
from narrowcast.quantization.recipes import Recipe
from narrowcast.quantization.searching.large_blocks import Choose, Narrowing, measure_errors
from narrowcast.quantization.searching.pieces import Pieces
from narrowcast.quantization.searching.small_blocks import improve_scales, plan_improvement


@dataclass(frozen=True)
class ScaleSearch:
    pieces: Pieces
    codes: DType
    has_free_zero_point: bool
    """Whether a zero point may be any number, and not only a code."""
    narrowing: Narrowing | None = None
    """For large blocks, once their extremes are known."""

    @classmethod
    def of(
        cls, recipe: Recipe, shape: Shape, source: DType, weights: NDArray[np.float32] | None
    ) -> ScaleSearch:
        assert recipe.scaling is not None
        work = work_dtype(source, recipe.codes, *recipe.scaling.parts)
        pieces = Pieces(shape, recipe.scaling.block, work, weights)
        return cls(pieces, recipe.codes, isinstance(recipe.method, FullRange))

    def improve(self, source: Operand, chunk: Chunk, scaling: Scaling[Operand]) -> None:
        """For small blocks: overwrite a chunk's scales wherever better ones are found."""
        is_free = self.has_free_zero_point
        improve_scales(self.pieces, source, chunk, self.codes, scaling, has_free_zero_point=is_free)

    def single_job(self, source: Form, scaling: Scaling[Form]) -> Callable[..., int] | None:
        """`improve` for a whole small tensor, on buffers, if they need no copying."""
        if (batch := self.pieces.batch_in_place(source)) is None:
            return None
        dtypes, is_free = scaling.map(lambda part: part.dtype), self.has_free_zero_point
        return plan_improvement(self.pieces, batch, self.codes, dtypes, is_free=is_free)

    def started(self, extremes: NDArray[Any], choose: Choose) -> ScaleSearch:
        """For large blocks: the search that is ready for its first pass of `errors`."""
        start = Narrowing.start(extremes, choose, has_free_zero_point=self.has_free_zero_point)
        return replace(self, narrowing=start)

    def errors(self, source: Operand, chunk: Chunk) -> NDArray[np.float64]:
        """Those of chunks add up."""
        assert self.narrowing is not None
        return measure_errors(self.pieces, source, chunk, self.codes, self.narrowing.candidates)

    def narrowed(self, errors: NDArray[np.float64], choose: Choose) -> ScaleSearch:
        assert self.narrowing is not None
        return replace(self, narrowing=self.narrowing.after(errors, choose))
