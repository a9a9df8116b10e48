"""One tensor cast to another type, under the file rules."""

import functools
from dataclasses import dataclass

import numpy as np

from narrowcast.advice import command, option
from narrowcast.casting import Cast
from narrowcast.codec.tally import RefusedValueError, Tally
from narrowcast.commands.steps import rules
from narrowcast.commands.steps.routine import Routine
from narrowcast.commands.steps.step import Outcome, ValueStep
from narrowcast.commands.steps.summary import Action
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import FLOAT64, work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch, stored_form
from narrowcast.files.messages import about
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.layout import spell_index
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import SideInputs, transfer


@dataclass(frozen=True)
class CastStep(ValueStep):
    cast: Cast
    takes_scale: bool
    """Whether the caller could give a scale that acts on this tensor's values alone."""

    @property
    def action(self) -> Action:
        tensor = self.tensor
        return "dequantized" if tensor.block or tensor.scaling or tensor.center else "converted"

    @functools.cached_property
    def spec(self) -> TensorSpec:
        return TensorSpec(Spec(self.tensor.shape, self.cast.dtype))

    def _routine(self) -> Routine | None:
        if self.is_normalized or any(self.cast.side_inputs):
            return None
        source, shape = self.tensor.dtype, self.tensor.shape
        return Routine(
            stored_form(source, shape), stored_form(self.cast.dtype, shape), self.cast.rules
        )

    @property
    def is_computed(self) -> bool:
        return bool(self.cast.side_inputs.bias or self.cast.side_inputs.scale)

    @property
    def may_overflow(self) -> bool:
        is_held = self.cast.dtype.holds(self.tensor.dtype) and len(self.tensor.parts) == 1
        return self.is_computed or self.is_normalized or not is_held

    @property
    def may_round(self) -> bool:
        return self.may_overflow and not (self._is_whole and self.cast.dtype.is_integer)

    @property
    def _is_whole(self) -> bool:
        return not (self.tensor.is_real or self.is_computed or self.is_normalized)

    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]:
        work = functools.partial(self._cast_chunk, slot.codes)
        return [self.pass_of(work, self.cast.dtype.bits, slot=slot)]

    def _cast_chunk(self, slot: Slot, chunk: Chunk, scratch: Scratch) -> Outcome:
        source, outcome = self.read(chunk, scratch)
        with about(self.subject), slot.filling(chunk, scratch) as destination:
            try:
                return outcome + Outcome(self.cast.run(source, destination, chunk, is_fresh=True))
            except RefusedValueError as refused:
                raise Error(self._explain(refused)) from None

    def _explain(self, refused: RefusedValueError) -> str:
        """The refusal of a value, with a way out that a command has."""
        dtype, quantize = self.cast.dtype, command("quantize")
        place = f"{refused.value!r} at index {spell_index(refused.index)}"
        place += " (before bias and scale)" if self.is_computed else ""
        if refused.reason == "too_wide":
            return f"bias and scale work in float64, which cannot hold {place}."
        if refused.reason == "nan":
            return f"{dtype} has no NaN, so it cannot take {place}. Give {option('nan')} a value."
        if refused.reason == "overflow":
            fault = f"{dtype} holds {dtype.min} to {dtype.max}, so {place} overflows."
        else:
            fault = f"{dtype} cannot hold {place} exactly."
        if self._is_whole:  # They may be ids, which clamping or rounding would turn into others.
            is_negative_id = refused.value < 0 and not dtype.is_signed and dtype.bits == 32
            signed = ": .ibin is signed" if is_negative_id else ""
            vectors = f" If they are vectors, use {quantize}." if dtype.bits <= 16 else ""
            return f"{fault}\nWrite a type that holds these whole numbers{signed}.{vectors}"
        if self.cast.rules.is_exact and (self.tensor.scaling or self.is_normalized):
            return f"{fault}\nThese are real values. To map them onto {dtype}, use {quantize}."
        if refused.reason == "overflow":
            return f"{fault}\nUse a wider type, or clamp with {option('overflow', 'saturate')}."
        return (
            f"{fault}\nTo map real values onto a narrow type, use {quantize}. "
            f"To round them as they are, give {option('rounding', 'nearest_even')}."
        )

    def way_out_of_underflow(self, tally: Tally, driver: Driver) -> str:
        dtype = self.cast.dtype
        if self.takes_scale and (scale := self._scale_that_serves(driver)):
            return f"Give {option('scale', scale)}"
        if dtype.bits > 8 or not (dtype.is_integer or dtype.is_signed):
            return "Use a wider type"
        options = f"{option('to', dtype.name)} and {option('block', 32)}"
        return f"Use {command('quantize')} with {options} into a .safetensors file"

    def _scale_that_serves(self, driver: Driver) -> float | None:
        label, dtype = "Finding a scale that would serve", self.cast.dtype
        (largest,) = driver.run(label, [self.pass_of(self._largest, FLOAT64.bits)], max)
        # A scale may fill nearly all of the range, but in a wide float a magnitude of 1 may do.
        tops = (1, dtype.max * 0.99) if dtype.is_float and dtype.bits > 8 else (dtype.max * 0.99,)
        for scale in (float(f"{top / largest:.3g}") for top in tops if largest):
            if 0 < scale <= work_dtype(self.tensor.real_dtype, dtype).max:
                trial = self.pass_of(functools.partial(self._try_scale, scale), FLOAT64.bits)
                (tally,) = driver.run(label, [trial])
                if tally and not tally.clipped and not rules.is_most(tally.flushed, tally.nonzero):
                    return scale
        return None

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
