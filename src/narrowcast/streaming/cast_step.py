"""One tensor cast to another type, under the file rules."""

import functools
from dataclasses import dataclass

import numpy as np

from narrowcast.casting import Cast
from narrowcast.dtypes import FLOAT64
from narrowcast.elementwise.chunk import Chunk
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import Extras, transfer
from narrowcast.files.arrays import Spec
from narrowcast.files.drafts import Slot
from narrowcast.files.messages import about
from narrowcast.files.scratch import Scratch
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.streaming import rules
from narrowcast.streaming.driver import Driver, Pass
from narrowcast.streaming.steps import Outcome, ValueStep
from narrowcast.streaming.summary import Action


@dataclass(frozen=True)
class CastStep(ValueStep):
    cast: Cast

    @property
    def action(self) -> Action:
        return "dequantized" if self.tensor.scaling else "converted"

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(Spec(self.tensor.shape, self.cast.dtype))

    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]:
        work = functools.partial(self._cast_chunk, slot.codes)
        return [self.pass_of(work, self.cast.dtype.bits, slot=slot)]

    def _cast_chunk(self, slot: Slot, chunk: Chunk, scratch: Scratch) -> Outcome:
        is_computed = bool(self.cast.extras.bias or self.cast.extras.scale)
        source, zero_rows = self.read(chunk, scratch)
        with (
            about(self.subject),
            rules.in_terms_of_options(self.cast.dtype, is_computed=is_computed),
            slot.filling(chunk, scratch) as target,
        ):
            return Outcome(self.cast.run(source, target, chunk, is_fresh=True), zero_rows)

    def check(self, outcome: Outcome, driver: Driver) -> None:
        if self.allows_underflow or not rules.loses_most(outcome.tally):
            return
        measuring = self.pass_of(self._largest, FLOAT64.bits)
        (largest,) = driver.run("Finding a scale that would serve", [measuring], max)
        dtype = self.cast.dtype
        # Nearly all of a narrow type's range, but for a wide float any size near 1 will do.
        room = 1 if dtype.is_float and dtype.bits > 8 else dtype.max * 0.99
        way_out = f"Use quantize (--to {dtype} --block 32), which stores scales"
        if largest and np.isfinite(room / largest):
            way_out = f"Give --scale {room / largest:.3g}, or use quantize, which stores scales"
        with about(self.subject):
            raise rules.underflow_error(outcome.tally, dtype, way_out)

    def _largest(self, chunk: Chunk, scratch: Scratch) -> float:
        """The largest finite magnitude, after the bias."""
        source, _ = self.read(chunk, scratch)
        values: Operand = scratch.operand(FLOAT64, chunk.shape)
        bias = self.cast.extras.bias
        transfer(source, values, extras=Extras(bias if bias and not bias.shape else None))
        magnitudes = np.abs(values.to_numpy())
        return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
