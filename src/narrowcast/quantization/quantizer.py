"""A plan for quantizing one tensor, whole or in chunks.

Chunks that hold whole blocks usually need nothing but `encode`. Otherwise there are passes first:

    while quantizer.needs_pass(has_whole_blocks):
        measures = (quantizer.measure(source, chunk) for source, chunk in chunks)
        quantizer = quantizer.after(functools.reduce(operator.add, measures))
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.dtypes import FLOAT32, INT8
from narrowcast.errors import Error
from narrowcast.layout import Shape, spell_index
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Block, Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import split_blocks, view
from narrowcast.quantization.block_extremes import find_extremes
from narrowcast.quantization.choosing import plan_choice
from narrowcast.quantization.percentile import Search
from narrowcast.quantization.recipes import Recipe
from narrowcast.quantization.slabs import plan_slabs
from narrowcast.walk.transfer import SideInputs, check_transfer, copy, real_dtype, transfer
from narrowcast.walk.transfer_kernel import Rules


@dataclass(frozen=True)
class Measure:
    """For each end of a range: a histogram, or the extreme keys of a `part` of the scales."""

    found: NDArray[Any]
    part: Chunk | None = None

    def __add__(self, other: Measure) -> Measure:
        """This uses `self` up, since a copy of the whole grid for each chunk would be quadratic."""
        if other.part is None:
            return Measure(self.found + other.found)
        keys = self.whole()
        place = keys[:, *other.part.slices]
        np.maximum(place, other.found, out=place)
        return Measure(keys, Chunk.of(other.part.whole))

    def whole(self) -> NDArray[Any]:
        if self.part is None or self.part.shape == self.part.whole:
            return np.require(self.found, requirements=["C", "A", "W"])
        keys = np.zeros((len(self.found), *self.part.whole), self.found.dtype)
        keys[:, *self.part.slices] = self.found
        return keys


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
    search: Search | None = None

    def __call__(self, source: Operand) -> Operand:
        """Quantize a whole tensor, into new memory in the same order."""
        quantizer = self
        while quantizer.needs_pass():
            quantizer = quantizer.after(quantizer.measure(source))
        destination = quantizer.destination(source.form.order)
        quantizer.encode(source, destination)
        return destination

    def needs_pass(self, has_whole_blocks: bool = True) -> bool:
        if self.scaling or self.recipe.scaling is None:
            return False
        return not has_whole_blocks or self.percentile is not None or self._lacks_global_scale

    def measure(self, source: Operand, chunk: Chunk | None = None) -> Measure:
        """Along each axis, a chunk must start where a block does, or lie within one."""
        source = self._untangled(source)
        if self.search:
            return Measure(self.search.histograms(source))
        sides = (None,) * len(self.shape) if self._lacks_global_scale else self._sides
        found = find_extremes(source, sides, self.recipe.ends)
        if _has_nonfinite(found):
            raise _nonfinite_error(source, chunk)
        if chunk is None:
            return Measure(found, Chunk.of(found.shape[1:]))
        firsts = [at // side if side else 0 for at, side in zip(chunk.origin, sides, strict=True)]
        return Measure(found, Chunk(grid_shape(self.shape, sides), tuple(firsts), found.shape[1:]))

    def after(self, measure: Measure) -> Quantizer:
        """The plan that a whole pass leads to. It uses `measure` up."""
        measured = measure.whole()
        if self._lacks_global_scale:
            return replace(self, global_scale=self._choose_global_scale(measured))
        if self.percentile is not None:
            if self.search:
                search = self.search.narrowed(measured)
            else:
                search = Search.start(measured, Chunk.of(self.shape).size, self.percentile)
            if search.open_bits:
                return replace(self, search=search)
            measured = search.result().copy()
        scaling = self._new_scaling(self.recipe.form(self.shape))
        assert scaling is not None
        _choose(self.recipe, measured, scaling)
        return replace(self, scaling=scaling, search=None)

    def destination(self, order: Shape | None = None, chunk: Chunk | None = None) -> Operand:
        """New memory for the codes of a chunk, with its scales or with room for them."""
        form = self.recipe.form(chunk.shape if chunk else self.shape, order)
        return self.attach(Operand.empty(form._replace(scaling=None)), chunk)

    def attach(self, codes: Operand, chunk: Chunk | None = None) -> Operand:
        """Give a chunk's codes their scales, or else new memory that `encode` fills with them."""
        if self.scaling is None:
            return codes.scaled(self._new_scaling(self.recipe.form(codes.shape, codes.form.order)))
        if chunk is None:
            return codes.scaled(self.scaling)
        everywhere = codes.restrided(self.shape, (0,) * len(self.shape)).scaled(self.scaling)
        return codes.scaled(view(everywhere, chunk.ranges).scaling)

    def encode(self, source: Operand, destination: Operand, chunk: Chunk | None = None) -> Tally:
        """Fill what `destination` or `attach` gave. The tally is empty unless the rules count."""
        if destination.scaling and not self.scaling:
            source = self._untangled(source)
            whole = chunk.whole if chunk else self.shape
            if slabs := plan_slabs(self.recipe, source.form, destination.form, self.rules, whole):
                counts = np.zeros(len(Tally._fields), np.int64)
                key, position = self.key.address if self.key else 0, chunk.position if chunk else 0
                if slabs.run(*source.addresses, *destination.addresses, key, counts, position):
                    raise _nonfinite_error(source, chunk)
                return Tally(*counts.tolist())
            if _choose(
                self.recipe,
                find_extremes(source, self._sides, self.recipe.ends),
                destination.scaling,
            ):
                raise _nonfinite_error(source, chunk)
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
    def _lacks_global_scale(self) -> bool:
        return self.recipe.method == "nested" and self.global_scale is None

    def _new_scaling(self, form: Form) -> Scaling[Operand] | None:
        if form.scaling is None:
            return None
        own = form.scaling._replace(global_scale=None)
        return own.map(Operand.empty)._replace(global_scale=self.global_scale)

    def _choose_global_scale(self, keys: NDArray[Any]) -> Operand:
        """The largest block takes the largest scale, and its largest value the largest code."""
        assert self.recipe.scaling is not None
        scaling = Scaling((), Operand.empty(Form.dense(FLOAT32, ())))
        top = self.recipe.codes.max * self.recipe.scaling.scale.max
        _choose(self.recipe._replace(method="symmetric"), keys.reshape(1).copy(), scaling, top)
        return scaling.scale

    def _untangled(self, source: Operand) -> Operand:
        """A walk has one block size along an axis, so a source that keeps another is decoded."""
        source = split_blocks(source, self._sides)
        pairs = zip(source.scaling.block, self._sides, strict=True) if source.scaling else ()
        if all(len({*pair} - {None, 1}) < 2 for pair in pairs):
            return source
        return copy(source, Form.dense(real_dtype(source.form), source.shape, source.form.order))


def _choose(
    recipe: Recipe, keys: NDArray[Any], scaling: Scaling[Operand], top: float | None = None
) -> int:
    """Fill `scaling` from `keys`, which are used up. Returns whether one was not finite."""
    ends = [Operand.of(keys[end, ...]) for end in range(len(keys))]
    walk = plan_choice(recipe, ends[0].form, scaling.map(lambda part: part.form), top)
    return walk.run(*(each.address for each in (*ends, *scaling.parts)))


def _has_nonfinite(keys: NDArray[Any]) -> bool:
    infinity = np.array(np.inf, f"f{keys.itemsize}").view(keys.dtype).item()
    sign = 1 << (8 * keys.itemsize - 1) if len(keys) == 2 else 0
    return bool(int(keys.max(initial=0)) >= infinity | sign)


def _nonfinite_error(source: Operand, chunk: Chunk | None) -> Error:
    # Times zero, an infinity is NaN too, and an integer type refuses the first NaN by its place.
    nowhere = Operand.empty(Form.dense(INT8, ())).restrided(source.shape, (0,) * len(source.shape))
    try:
        check_transfer(source, nowhere, Rules(), SideInputs(scale=Operand.of(np.zeros(()))), chunk)
    except RefusedValueError as refused:
        return Error(
            f"Scales cannot be taken from data that holds {refused.value} (at index "
            f"{spell_index(refused.index)}). Replace such values, or give the scales."
        )
    return Error("The data changed while it was being quantized.")
