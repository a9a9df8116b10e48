"""A plan for quantizing one tensor, whole or in chunks.

No chunk may split a `grain`. Chunks that hold whole blocks usually need nothing but `encode`.
Otherwise there are passes first:

    while quantizer.needs_pass(has_whole_blocks):
        measures = (quantizer.measure(source, chunk) for source, chunk in chunks)
        quantizer = quantizer.after(functools.reduce(operator.add, measures))
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.layout import Shape, spell_index
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import scales_under
from narrowcast.operand.form import Block, Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import split_blocks, view
from narrowcast.quantization import refusals
from narrowcast.quantization.block_extremes import find_extremes, to_extremes, to_keys
from narrowcast.quantization.choosing import plan_choice
from narrowcast.quantization.measure import Measure
from narrowcast.quantization.methods import Method
from narrowcast.quantization.percentile import PercentileSearch
from narrowcast.quantization.recipes import Recipe
from narrowcast.quantization.slabs import plan_slabs
from narrowcast.walk.transfer import (
    SideInputs,
    copy,
    is_streamed,
    plan_transfer,
    real_dtype,
    transfer,
)
from narrowcast.walk.transfer_kernel import Rules

if TYPE_CHECKING:
    from narrowcast.quantization.searching.search import ScaleSearch


@dataclass(frozen=True)
class Quantizer:
    """It pickles, and the methods that take a chunk may run in any thread or process."""

    recipe: Recipe
    shape: Shape
    rules: Rules
    key: Operand | None = None
    scaling: Scaling[Operand] | None = None
    """The whole tensor's scales, once they are known. Until then `encode` finds a chunk's own."""
    global_scale: Operand | None = None
    percentile: float | None = None
    search: ScaleSearch | None = None
    percentile_search: PercentileSearch | None = None

    @property
    def grain(self) -> Block:
        """The box that no chunk may split, except along an axis where it has None."""
        if self.search:
            return self.search.pieces.piece
        return self.recipe.scaling.block if self.recipe.scaling else ()

    def __call__(self, source: Operand) -> Operand:
        """Quantize a whole tensor, into new memory in the same order."""
        quantizer = self
        while quantizer.needs_pass():
            quantizer = quantizer.after(quantizer.measure(source))
        destination = quantizer.destination(source.form.order)
        quantizer.encode(source, destination)
        return destination

    def single_job(self, source: Form, destination: Form) -> Callable[..., int] | None:
        """The job that `encode` runs on a whole tensor, if it needs nothing but their addresses.

        It takes those, then three zeros, and returns whether a value was refused.
        """
        if self.needs_pass() or self.key or self.rules.is_counted or source.scaling:
            return None
        if self.recipe.method and not self.scaling:
            slabs = plan_slabs(self.recipe.method, source, destination, self.rules, self.shape)
            if slabs and self.search:
                return self._then_searching(slabs.run, self.search, source, destination)
            return slabs.run if slabs else None
        if is_streamed(destination):
            return None
        return plan_transfer((("source", source),), destination, self.rules).run

    def is_one_pipeline(self, source: Form, destination: Form) -> bool:
        """Whether `plan_slabs` alone finds and fills all of a destination, with no other input."""
        method = self.recipe.method
        if not method or self.scaling or self.global_scale or self.key or self.search:
            return False
        return not self.needs_pass() and bool(
            plan_slabs(method, source, destination, self.rules, self.shape)
        )

    def _then_searching(
        self, choose: Callable[..., int], search: ScaleSearch, source: Form, destination: Form
    ) -> Callable[..., int] | None:
        """For a small tensor it is quicker to encode twice than to take the steps one by one."""
        assert destination.scaling is not None
        if (improve := search.single_job(source, destination.scaling)) is None:
            return None
        encode = plan_transfer((("source", source),), destination, self.rules).run

        def run(values: Any, codes: int, *rest: int) -> int:
            scales = rest[:-3]
            if choose(values, codes, *rest):
                return True
            improve(values, scales[0], scales[-1], 0)
            return encode(values, codes, *scales)

        return run

    def needs_pass(self, has_whole_blocks: bool = True) -> bool:
        if self.scaling or self.recipe.scaling is None:
            return False
        if self.percentile is not None or (self.search and self.search.pieces.has_large_blocks):
            return True
        return not has_whole_blocks or bool(self._global_method)

    @property
    def starts_from_columns(self) -> bool:
        """Whether a first pass would find nothing that each column's extremes do not tell."""
        if not self.needs_pass(has_whole_blocks=False):
            return False
        is_searched_at_once = self.search and not self.search.pieces.has_large_blocks
        return bool(self._global_method) or (self._sides[0] is None and not is_searched_at_once)

    def measure(self, source: Operand, chunk: Chunk | None = None) -> Measure:
        """Along each axis, a chunk must start where a block does, or lie within one."""
        source = self._with_compatible_blocks(source)
        if self.percentile_search:
            return Measure(self.percentile_search.histograms(source))
        if self.search and self.search.narrowing:
            return Measure(self.search.errors(source, chunk or Chunk.of(self.shape)))
        if self.search and not (self.search.pieces.has_large_blocks or self._global_method):
            return self._searched_bits(source, chunk or Chunk.of(self.shape))
        sides = (None,) * len(self.shape) if self._global_method else self._sides
        found = find_extremes(source, sides, self._method.ends)
        if refusals.has_overflow(self.recipe, found):
            raise refusals.unscalable_value(self.recipe, source, chunk)
        return Measure(found, scales_under(chunk, sides) if chunk else Chunk.of(found.shape[1:]))

    def after(self, measure: Measure) -> Quantizer:
        """The plan that a whole pass leads to. It overwrites `measure`."""
        measured = measure.whole()
        if method := self._global_method:
            overall = Scaling((), Operand.empty(Form.dense(FLOAT32, ())))
            self._choose(method, measured.reshape(-1).copy(), overall)
            return replace(self, global_scale=overall.scale)
        if self.search:
            return self._after_searching(self.search, measured)
        if self.percentile is not None:
            if self.percentile_search:
                search = self.percentile_search.narrowed(measured)
            else:
                search = PercentileSearch.start(measured, math.prod(self.shape), self.percentile)
            if search.open_bits:
                return replace(self, percentile_search=search)
            measured = search.result().copy()
        scaling = self._new_scales(self.shape)
        if self._choose(self._method, measured, scaling):
            raise refusals.unreachable_scale(self.recipe)
        return replace(self, scaling=scaling, percentile_search=None)

    def result_form(self, order: Shape) -> Form:
        """The form of what `destination` gives for the whole tensor."""
        form = self.recipe.form(self.shape, order)
        return form._replace(scaling=self.scaling.map(lambda p: p.form)) if self.scaling else form

    def destination(self, order: Shape | None = None, chunk: Chunk | None = None) -> Operand:
        """New memory for the codes of a chunk, with its scales or with room for them."""
        form = self.recipe.form(chunk.shape if chunk else self.shape, order)
        return self.attach(Operand.empty(form._replace(scaling=None)), chunk)

    def attach(self, codes: Operand, chunk: Chunk | None = None) -> Operand:
        """Give a chunk's codes their scales, or else new memory that `encode` fills with them."""
        if self.scaling is None:
            form = self.recipe.form(codes.shape, codes.form.order)
            return codes.scaled(self.scale_allocator(form)())
        if chunk is None:
            return codes.scaled(self.scaling)
        everywhere = codes.restrided(self.shape, (0,) * len(self.shape)).scaled(self.scaling)
        return codes.scaled(view(everywhere, chunk.ranges).scaling)

    def scale_allocator(self, form: Form) -> Callable[[], Scaling[Operand] | None]:
        """What gives the scales for a result of `recipe.form`: the known ones, or new memory."""
        if self.scaling or form.scaling is None:
            return lambda: self.scaling
        block, new_scale, new_zero_point, _ = form.scaling.map(Operand.allocator)
        overall = self.global_scale
        return lambda: tuple.__new__(
            Scaling, (block, new_scale(), new_zero_point() if new_zero_point else None, overall)
        )

    def encode(self, source: Operand, destination: Operand, chunk: Chunk | None = None) -> Tally:
        """Fill what `destination` or `attach` gave. The tally is empty unless the rules count."""
        if destination.scaling and not self.scaling:
            source = self._with_compatible_blocks(source)
            method, whole = self._method, chunk.whole if chunk else self.shape
            forms = source.form, destination.form
            if not self.search and (slabs := plan_slabs(method, *forms, self.rules, whole)):
                counts = np.zeros(len(Tally._fields), np.int64)
                key, position = self.key.address if self.key else 0, chunk.position if chunk else 0
                if slabs.run(*source.addresses, *destination.addresses, key, counts, position):
                    raise refusals.unscalable_value(self.recipe, source, chunk)
                return Tally(*counts.tolist())
            self._find_scales(source, destination.scaling, chunk)
        try:
            return transfer(
                source, destination, self.rules, SideInputs(key=self.key), chunk, is_fresh=True
            )
        except RefusedValueError as refused:
            place = f"the value at index {spell_index(refused.index)} is NaN"
            raise Error(f"{destination.dtype} has no NaN, but {place}. Replace it first.") from None

    @property
    def _sides(self) -> Block:
        assert self.recipe.scaling is not None
        return self.recipe.scaling.block

    @property
    def _method(self) -> Method:
        assert self.recipe.method is not None
        return self.recipe.method

    @functools.cached_property
    def _global_method(self) -> Method | None:
        """What chooses the global scale, while that is still to be done."""
        if self.global_scale or self.recipe.scaling is None:
            return None
        return self._method.global_method(self.recipe.codes, self.recipe.scaling.scale)

    def _with_compatible_blocks(self, source: Operand) -> Operand:
        """A walk has one block size along an axis, so a source with another is decoded first."""
        source = split_blocks(source, self._sides)
        pairs = zip(source.scaling.block, self._sides, strict=True) if source.scaling else ()
        if all(len({*pair} - {None, 1}) < 2 for pair in pairs):
            return source
        return copy(source, Form.dense(real_dtype(source.form), source.shape, source.form.order))

    def _new_scales(self, shape: Shape) -> Scaling[Operand]:
        scaling = self.scale_allocator(self.recipe.form(shape))()
        assert scaling is not None
        return scaling

    def _find_scales(self, source: Operand, scaling: Scaling[Operand], chunk: Chunk | None) -> None:
        keys = find_extremes(source, self._sides, self._method.ends)
        if self._choose(self._method, keys, scaling):
            raise refusals.unscalable_value(self.recipe, source, chunk)
        if self.search:
            self.search.improve(source, chunk or Chunk.of(self.shape), scaling)

    def _searched_bits(self, source: Operand, chunk: Chunk) -> Measure:
        """A chunk's own scales, for a caller that needs all of them before it writes any codes."""
        scaling = self._new_scales(chunk.shape)
        self._find_scales(source, scaling, chunk)
        return Measure(np.array(_bits_of(scaling), np.uint64), scales_under(chunk, self._sides))

    def _after_searching(self, search: ScaleSearch, measured: NDArray[Any]) -> Quantizer:
        if not search.pieces.has_large_blocks:
            scaling = self._new_scales(self.shape)
            for place, bits in zip(_bits_of(scaling), measured, strict=True):
                place[...] = bits
            return replace(self, scaling=scaling)
        if search.narrowing:
            search = search.narrowed(measured, self._scales_for)
        else:
            search = search.started(to_extremes(measured), self._scales_for)
        assert search.narrowing is not None
        if search.narrowing.candidates:
            return replace(self, search=search)
        return replace(self, scaling=self._scales_for(search.narrowing.best_ends), search=None)

    def _scales_for(self, extremes: NDArray[Any]) -> Scaling[Operand]:
        assert self.recipe.scaling is not None
        grid = extremes.shape[1:]
        scaling = self.recipe.scaling.map(lambda dtype: Operand.empty(Form.dense(dtype, grid)))
        if self._choose(self._method, to_keys(extremes), scaling):
            raise refusals.unreachable_scale(self.recipe)
        return scaling

    def _choose(self, method: Method, keys: NDArray[Any], scaling: Scaling[Operand]) -> int:
        """Fill `scaling` from `keys`, which are reset. Returns whether an extreme was refused."""
        ends = [Operand.of(keys[end, ...]) for end in range(len(keys))]
        forms = scaling.map(lambda part: part.form)
        walk = plan_choice(method, self.recipe.codes, ends[0].form, forms)
        return walk.run(*(each.address for each in (*ends, *scaling.parts)))


def _bits_of(scaling: Scaling[Operand]) -> list[NDArray[Any]]:
    parts = filter(None, (scaling.scale, scaling.zero_point))
    return [part.to_numpy().view(f"u{part.dtype.itemsize}") for part in parts]
