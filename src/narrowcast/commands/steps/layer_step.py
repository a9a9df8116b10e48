"""A linear layer quantized for a loader."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps.quantize_step import QuantizeStep
from narrowcast.commands.steps.step import Step
from narrowcast.drivers.threads import Driver, Pass, Result
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.writer import TensorSlot
from narrowcast.models.compressed_layer import ZERO_POINTS_A_WORD
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Block
from narrowcast.quantization.measure import Measure


@dataclass(frozen=True)
class LayerStep(QuantizeStep):
    fused: tuple[str, ...] = ()
    """The layers, this one among them, for which vLLM keeps one global scale."""
    largest: Measure | None = None
    """This layer's largest magnitude, once a pass has found it."""

    def next_pass(self) -> Pass[Measure] | None:
        return None if self.largest else super().next_pass()

    def after(self, measured: Any) -> QuantizeStep:
        has_global_scale = self.spec.scaling and self.spec.scaling.global_scale
        return replace(self, largest=measured) if has_global_scale else super().after(measured)

    def among(self, prepared: Mapping[str, Step]) -> QuantizeStep:
        if self.largest is None:
            return self
        steps = (prepared[name] for name in self.fused)
        found = [s.largest.whole() for s in steps if isinstance(s, LayerStep) and s.largest]
        return super().after(Measure(np.max(found, axis=0)))

    def way_out_of_underflow(self, tally: Tally, driver: Driver) -> str:
        return f"Leave it out with {option('exclude')}"

    def pass_of(
        self,
        work: Callable[[Chunk, Scratch], Result],
        *bits: int,
        block: Block = (),
        slot: TensorSlot | None = None,
    ) -> Pass[Result]:
        if self.spec.scaling and self.spec.scaling.zero_point:
            block = (ZERO_POINTS_A_WORD * (block[0] or 1), *block[1:])
        return super().pass_of(work, *bits, block=block, slot=slot)
