"""One tensor quantized: passes that find its scales if it needs any, and then one that encodes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

from narrowcast.commands.steps.step import Outcome, ValueStep, copy_pass
from narrowcast.commands.steps.summary import Action
from narrowcast.comparison.noise import measure_noise
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import BINARY
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec
from narrowcast.files.derived import MemoryArray
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import about
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import scales_under
from narrowcast.operand.form import Block, Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization import Quantizer
from narrowcast.quantization.quantizer import Measure
from narrowcast.walk.transfer import real_values, transfer


@dataclass(frozen=True)
class QuantizeStep(ValueStep):
    quantizer: Quantizer
    recipe: str | None
    allows_zero_point: bool

    @property
    def action(self) -> Action:
        return "quantized"

    @functools.cached_property
    def spec(self) -> TensorSpec:
        form = self.quantizer.recipe.form(self.tensor.shape)
        parts = (
            form.scaling.map(lambda part: Spec(part.shape, part.dtype)) if form.scaling else None
        )
        return TensorSpec(Spec(form.shape, form.dtype), parts, self.recipe, self.is_normalized)

    def next_pass(self) -> Pass[Measure] | None:
        if not self.tensor.codes.size or not self.quantizer.needs_pass(self._has_whole_blocks):
            return None
        return self.pass_of(self._measure, self._bits, block=self._block)

    def after(self, measured: Measure) -> QuantizeStep:
        return replace(self, quantizer=self.quantizer.after(measured))

    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]:
        scaling = self.quantizer.scaling
        if not self.tensor.codes.size:
            nothing = Operand.empty(Form.dense(self.tensor.real_dtype, self.tensor.shape))
            scaling = self.quantizer(nothing).scaling
        self._check_zero_point(scaling.zero_point if scaling else None)
        work = functools.partial(self._encode, slot)
        passes = [self.pass_of(work, self._bits, block=self._block, slot=slot)]
        known: list[tuple[Operand, Any]] = []
        if slot.scaling and scaling:
            known = list(zip(scaling.parts, slot.scaling.parts, strict=True))
        elif slot.scaling and self.quantizer.global_scale:
            known = [(self.quantizer.global_scale, slot.scaling.global_scale)]
        for part, place in known:
            passes.append(copy_pass(MemoryArray(part.shape, part.dtype, part), place))
        return passes

    def way_out_of_underflow(self, driver: Driver) -> str:
        if self.quantizer.recipe.method == "given":
            return "Give a smaller scale, or take the scales from this data"
        if all(self._block):
            return "Use a smaller block or a wider type"
        return (
            "Give fewer values a scale, as with --block 32, or clip outliers with --percentile 99.9"
        )

    @property
    def _block(self) -> Block:
        scaling = self.quantizer.recipe.scaling
        return scaling.block if scaling else ()

    @property
    def _bits(self) -> int:
        return self.quantizer.recipe.codes.bits

    @property
    def _has_whole_blocks(self) -> bool:
        """Whether each chunk can find its own scales. A single scale is always found ahead."""
        if not self.spec.scaling or self.spec.scaling.scale.size <= 1:
            return False
        first = self.pass_of(self._measure, self._bits, block=self._block).chunks[0]
        axes = zip(self._block, first.shape, first.whole, strict=True)
        return all(side or size == whole for side, size, whole in axes)

    def _check_zero_point(self, point: Operand | None) -> None:
        if point and not self.allows_zero_point and (values := real_values(point)).any():
            raise Error(
                f"{self.subject}: its codes would have a zero point of {values.flat[0]}, which a "
                "search index never sees. That keeps L2 distances, but no inner product.\n"
                "Use a signed type, or say --metric l2 (or none, if it will not be searched)."
            )

    def _measure(self, chunk: Chunk, scratch: Scratch) -> Measure:
        source, _ = self.read(chunk, scratch)
        with about(self.subject):
            return self.quantizer.measure(source, chunk)

    def _encode(self, slot: TensorSlot, chunk: Chunk, scratch: Scratch) -> Outcome:
        source, outcome = self.read(chunk, scratch)
        with about(self.subject), slot.codes.filling(chunk, scratch) as codes:
            destination = self.quantizer.attach(codes, chunk)
            tally = self.quantizer.encode(source, destination, chunk)
            # Signs alone have no scale, so their distance from the values would mean nothing.
            noise = None if codes.dtype is BINARY else measure_noise(destination, source)
        if destination.scaling and slot.scaling and not self.quantizer.scaling:
            for part, place in zip(destination.scaling.parts, slot.scaling.parts, strict=True):
                if part is not destination.scaling.global_scale:
                    with place.filling(
                        scales_under(chunk, self._block, place.spec.shape), scratch
                    ) as stored:
                        transfer(part, stored, is_fresh=True)
        return outcome + Outcome(tally, noise=noise)
