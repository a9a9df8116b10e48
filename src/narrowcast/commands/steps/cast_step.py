"""One tensor cast to another type, under the file rules."""

import functools
from dataclasses import dataclass

import numpy as np

from narrowcast.casting import Cast
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps import rules
from narrowcast.commands.steps.step import Outcome, ValueStep
from narrowcast.commands.steps.summary import Action
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import FLOAT32, FLOAT64
from narrowcast.files.arrays import Spec
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import about
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import SideInputs, transfer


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
        is_computed = bool(self.cast.side_inputs.bias or self.cast.side_inputs.scale)
        source, outcome = self.read(chunk, scratch)
        with (
            about(self.subject),
            rules.in_terms_of_options(self.cast.dtype, is_computed=is_computed),
            slot.filling(chunk, scratch) as destination,
        ):
            return outcome + Outcome(self.cast.run(source, destination, chunk, is_fresh=True))

    def way_out_of_underflow(self, driver: Driver) -> str:
        label, dtype = "Finding a scale that would serve", self.cast.dtype
        (largest,) = driver.run(label, [self.pass_of(self._largest, FLOAT64.bits)], max)
        # Nearly all of the type's range, but for a wide float a size near 1 may do.
        rooms = (1, dtype.max * 0.99) if dtype.is_float and dtype.bits > 8 else (dtype.max * 0.99,)
        for scale in (float(f"{room / largest:.3g}") for room in rooms if largest):
            if 0 < scale <= self._largest_scale:
                trial = self.pass_of(functools.partial(self._try_scale, scale), FLOAT64.bits)
                (tally,) = driver.run(label, [trial])
                if tally and not rules.loses_most(tally):
                    return f"Give --scale {scale:.3g}, or use quantize, which stores scales"
        way_out = f"Use quantize (--to {dtype} --block 32), which stores scales"
        return way_out if dtype.bits <= 8 else "Use a wider type"

    @property
    def _largest_scale(self) -> float:
        """That of the type in which `cast` multiplies."""
        types = self.tensor.real_dtype, self.cast.dtype
        return FLOAT32.max if all(map(FLOAT32.holds, types)) else FLOAT64.max

    def _largest(self, chunk: Chunk, scratch: Scratch) -> float:
        """The largest finite magnitude, after the bias."""
        magnitudes = np.abs(self._biased(chunk, scratch).to_numpy())
        return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))

    def _try_scale(self, scale: float, chunk: Chunk, scratch: Scratch) -> Tally:
        trial = Cast(self.cast.dtype, scale=scale, overflow="saturate", nan=1, is_counted=True)
        return trial.run(self._biased(chunk, scratch), scratch.operand(trial.dtype, chunk.shape))

    def _biased(self, chunk: Chunk, scratch: Scratch) -> Operand:
        values, bias = scratch.operand(FLOAT64, chunk.shape), self.cast.side_inputs.bias
        side_inputs = SideInputs(bias if bias and not bias.shape else None)
        transfer(self.read(chunk, scratch)[0], values, side_inputs=side_inputs)
        return values
