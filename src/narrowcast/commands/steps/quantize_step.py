"""One tensor quantized: passes that find its scales if it needs any, and then one that encodes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.codec.tally import Tally
from narrowcast.commands.steps import rules
from narrowcast.commands.steps.routine import Routine
from narrowcast.commands.steps.step import Outcome, Step, ValueStep, copy_pass
from narrowcast.commands.steps.summary import Action
from narrowcast.comparison.noise import measure_noise
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import BINARY, FLOAT32, DType, work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import Spec
from narrowcast.files.derived import MemoryArray
from narrowcast.files.io.scratch import Scratch, stored_form
from narrowcast.files.messages import about
from narrowcast.files.source import AnySource
from narrowcast.files.tensors import TensorSpec
from narrowcast.files.writer import TensorSlot
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks, scales_under
from narrowcast.operand.form import Block, Form
from narrowcast.operand.operand import Operand
from narrowcast.quantization import QuantizeOptions, Quantizer, centering, plan_quantizer
from narrowcast.quantization.measure import Measure
from narrowcast.tensor import Coding, Preprocessing
from narrowcast.tensor.centered_tensor import add_center
from narrowcast.walk.block_decoding import decoded
from narrowcast.walk.transfer import transfer


class Quantization(NamedTuple):
    """The options of `quantize_file`: those of `quantize`, and those that only files need."""

    options: QuantizeOptions
    normalize: bool
    metric: rules.Metric | None
    allow_underflow: bool
    allow_clipping: bool
    recipe: str | None = None
    """The name to store, if it is that of a base and not the quantizer's own."""


def with_importance(
    source: AnySource, names: list[str], quantization: Quantization
) -> tuple[AnySource, dict[str, Quantization]]:
    """The options for each tensor, once an importance file has given its vector."""
    options = quantization.options
    if not isinstance(options.importance, str | os.PathLike):
        return source, dict.fromkeys(names, quantization)
    from narrowcast.commands.importance import open_importance

    file, options = (
        open_importance(options.importance),
        options._replace(search=options.searches(True)),
    )
    vectors = {name: file.of(name, source.picked[name].shape) for name in names}
    return source.also_reading(*file.paths).noting(*file.notes(names)), {
        name: quantization._replace(options=options._replace(importance=vector))
        for name, vector in vectors.items()
    }


class _ColumnSummary(NamedTuple):
    """What the pass for the mean finds."""

    sums: centering.RowSums
    envelope: centering.Envelope | None

    def __add__(self, other: _ColumnSummary) -> _ColumnSummary:  # type: ignore[override]
        envelope = self.envelope and other.envelope and self.envelope + other.envelope
        return _ColumnSummary(self.sums + other.sums, envelope)


@dataclass(frozen=True)
class QuantizeStep(ValueStep):
    quantization: Quantization
    quantizer: Quantizer
    is_base: bool = False
    """Whether other steps take its scales, which must then be found before any is written."""
    base_name: str | None = None
    """The step whose scales this one takes."""
    center: NDArray[Any] | None = None
    """The mean row to subtract, once it is known."""

    @property
    def action(self) -> Action:
        return "quantized"

    @functools.cached_property
    def spec(self) -> TensorSpec:
        form = self.quantizer.recipe.form(self.tensor.shape)
        parts = (
            form.scaling.map(lambda part: Spec(part.shape, part.dtype)) if form.scaling else None
        )
        # A block type is its own recipe.
        recipe = (
            None if form.dtype.is_block else self.quantization.recipe or self.quantizer.recipe.name
        )
        center = Spec(form.shape[1:], self._work) if self.is_centered else None
        if self.center is not None:
            center = Spec(self.center.shape, Operand.of(self.center).dtype)
        return TensorSpec(Spec(form.shape, form.dtype), parts, recipe, self._preprocessing, center)

    def _routine(self) -> Routine | None:
        quantizer, shape = self.quantizer, self.tensor.shape
        is_prepared = self.is_normalized or self.is_centered or self.is_base or self.is_given
        if is_prepared or self.quantization.metric != "none":
            return None
        forms = stored_form(self.tensor.dtype, shape), quantizer.recipe.form(shape)
        if not quantizer.is_one_pipeline(*forms):
            return None
        return Routine(*forms, quantizer.rules, quantizer.recipe.method)

    @property
    def is_centered(self) -> bool:
        return self.quantization.options.centers()

    @property
    def _preprocessing(self) -> Preprocessing:
        if like := self.quantization.options.like:
            return like.preprocessing._replace(is_normalized=self.is_normalized)
        # Cutting a query would not make it like rows that were also normalized by an earlier run.
        earlier = self.tensor.preprocessing
        is_repeatable = self.is_normalized or not earlier.is_normalized
        return Preprocessing(self.is_normalized, earlier.columns if is_repeatable else None)

    @property
    def _work(self) -> DType:
        return work_dtype(self.tensor.real_dtype)

    @property
    def is_given(self) -> bool:
        """Whether its scales come from elsewhere than its own values."""
        options = self.quantization.options
        return bool(self.base_name or options.like) or options.scale is not None

    @property
    def has_scales_for_any_rows(self) -> bool:
        """Whether it has yet to find scales that would serve other rows too."""
        is_shared = self._block[:1] == (None,) or (self.is_centered and not self._block)
        return is_shared and not self.is_given and self.tensor.codes.size > 0

    def next_pass(self) -> Pass[Any] | None:
        if self.base_name or not self.tensor.codes.size:
            return None
        if self.is_centered and self.center is None:
            shape, bits = self.tensor.shape, (self.tensor.read_bits, self._work.bits)
            group = (centering.rows_a_group(shape), *(None for _ in shape[1:]))
            chunks = Chunks.of(shape, *bits, self.tensor.dtype.bits, block=group, whole_rows=True)
            return Pass(self._sum_rows, chunks, self.tensor.codes.seek_points)
        if not self._needs_pass:
            return None
        return self.pass_of(self._measure, self._bits, block=self.quantizer.grain)

    def after(self, measured: Measure | _ColumnSummary) -> QuantizeStep:
        if isinstance(measured, Measure):
            return replace(self, quantizer=self.quantizer.after(measured))
        with about(self.subject):
            center = measured.sums.mean(self.tensor.shape[0], self._work)
        step = replace(self, center=center)
        # If an extreme is refused, the usual pass finds where it lies.
        with contextlib.suppress(Error):
            if measured.envelope:
                return step.after(self.quantizer.measure(measured.envelope.less(center)))
        return step

    def among(self, prepared: Mapping[str, Step]) -> QuantizeStep:
        if self.base_name is None:
            return self
        base = prepared[self.base_name]
        assert isinstance(base, QuantizeStep)
        options = self.quantization.options
        coding = Coding(self.spec.codes.dtype, base.tensor.shape, base.quantizer.scaling)
        like = QuantizeOptions(like=coding, rounding=options.rounding, seed=options.seed)
        quantizer = plan_quantizer(like, self.tensor.shape, self.tensor.real_dtype, is_counted=True)
        center = None if base.center is None else base.center.astype(self._work.numpy)
        return replace(self, quantizer=quantizer, center=center)

    def passes(self, slot: TensorSlot) -> list[Pass[Outcome]]:
        scaling = self.quantizer.scaling
        if not self.tensor.codes.size:
            nothing = Operand.empty(Form.dense(self.tensor.real_dtype, self.tensor.shape))
            scaling = self.quantizer(nothing).scaling
        with about(self.subject):
            self.check_searchable(scaling.zero_point if scaling else None)
        work = functools.partial(self._encode, slot)
        passes = [self.pass_of(work, self._bits, block=self.quantizer.grain, slot=slot)]
        known: list[tuple[Operand, Any]] = []
        if slot.scaling and scaling:
            known = list(zip(scaling.parts, slot.scaling.parts, strict=True))
        elif slot.scaling and self.quantizer.global_scale:
            known = [(self.quantizer.global_scale, slot.scaling.global_scale)]
        if self.center is not None:
            known.append((Operand.of(self.center), slot.center))
        for part, place in known:
            passes.append(copy_pass(MemoryArray(part.shape, part.dtype, part), place))
        return passes

    def check_searchable(self, zero_point: Operand | None = None) -> None:
        """Refuse codes that a search index would misread. The zero point is known only later."""
        metric = self.quantization.metric
        if metric == "none" or not self.spec.scaling:
            return
        count = self.spec.scaling.scale.size
        is_shifted, is_centered = rules.is_shifted(zero_point), self.is_centered
        if reason := rules.why_unsearchable(count, is_shifted, metric, is_centered=is_centered):
            way_out = "Use one scale, or write .safetensors"
            if count <= 1 and is_centered:
                way_out = (
                    f"Give {option('metric', 'l2')}. With {option('normalize', True)}, "
                    "L2 finds the same neighbours as cosine"
                )
            elif count <= 1:
                way_out = f"Use symmetric codes of a signed type, or give {option('metric', 'l2')}"
            raise Error(
                f"its codes would {reason}.\n{way_out}. "
                f"If they will not be searched, give {option('metric', 'none')}."
            )

    def check(self, outcome: Outcome, driver: Driver) -> None:
        super().check(outcome, driver)
        if not self.is_given or self.quantization.allow_clipping:
            return
        if rules.is_most(clipped := outcome.tally.clipped, outcome.tally.nonzero):
            raise Error(
                f"{self.subject}: {clipped:,} of its {self.tensor.codes.size:,} values would be "
                f"clipped in {self.spec.codes.dtype}, most of those that are not zero.\n"
                f"{self._way_to_other_scales('larger')}, "
                f"or accept the loss with {option('allow_clipping', True)}."
            )

    def way_out_of_underflow(self, tally: Tally, driver: Driver) -> str:
        options = self.quantization.options
        if self.is_given:
            return self._way_to_other_scales("smaller")
        if (codes := self.spec.codes.dtype).is_block:
            return f"The scales of {codes} are float16. Scale the data up, use a type such as int8"
        if options.block is not None:
            return f"Give a smaller {option('block')}, or use a wider type"
        if options.axis is not None and all(side in (None, 1) for side in self._block):
            return f"Give {option('block', 32)} in place of {option('axis')}"
        ways = ["Use a wider type"]
        if not any(self._block) and options.percentile is None:
            if self.quantization.metric == "none":
                ways.append(f"give fewer values a scale with {option('block', 32)}")
            # The values that are left are the outliers, if they are few enough to clip at one end.
            left = 100 * (tally.nonzero - tally.flushed) / self.tensor.codes.size
            enough = [each for each in (99.9, 99) if 2 * left < 100 - each]
            if enough and not options.searches(False):
                ways.append(f"clip outliers with {option('percentile', enough[0])}")
        return ", ".join(ways)

    def _way_to_other_scales(self, change: str) -> str:
        if self.quantization.options.scale is None:
            return "Its values have another range than the base's. Check that they belong together"
        return f"Give a {change} {option('scale')}, or none to take it from the data"

    @property
    def _block(self) -> Block:
        scaling = self.quantizer.recipe.scaling
        return scaling.block if scaling else ()

    @property
    def _bits(self) -> int:
        return self.quantizer.recipe.codes.bits

    @functools.cached_property
    def _needs_pass(self) -> bool:
        return self.quantizer.needs_pass(not self.is_base and self._has_whole_blocks)

    @property
    def _has_whole_blocks(self) -> bool:
        """Whether each chunk can find its own scales. A single scale is always found ahead."""
        if not self.spec.scaling or self.spec.scaling.scale.size <= 1:
            return False
        chunks = self.pass_of(self._measure, self._bits, block=self.quantizer.grain).chunks
        if len(chunks) == 1:
            return True
        first = chunks[0]
        axes = zip(self._block, first.shape, first.whole, strict=True)
        return all(side or size == whole for side, size, whole in axes)

    def _sum_rows(self, chunk: Chunk, scratch: Scratch) -> _ColumnSummary:
        values, _ = self.read(chunk, scratch)
        with about(self.subject):
            rows = centering.as_floats(values, scratch.operand(self._work, chunk.shape))
            sums = centering.RowSums.of(rows, chunk.origin[0])
        saves_a_pass = self._needs_pass and self.quantizer.starts_from_columns
        return _ColumnSummary(sums, centering.Envelope.of(rows) if saves_a_pass else None)

    def _center_under(self, chunk: Chunk) -> NDArray[Any]:
        assert self.center is not None
        return np.broadcast_to(self.center, chunk.whole)[chunk.slices]

    def _centered(self, values: Operand, chunk: Chunk, scratch: Scratch) -> Operand:
        if self.center is None:
            return values
        room = scratch.operand(self._work, chunk.shape)
        rows = Operand.of(centering.as_floats(values, room))
        return centering.subtract_center(rows, self._center_under(chunk), room)

    def _decoded(
        self, codes: Operand, centered: Operand, chunk: Chunk, scratch: Scratch
    ) -> Operand:
        """Centred codes are decoded over the values that they came from, which are in cache."""
        if self.center is not None:
            return add_center(codes, self._center_under(chunk), centered)
        return decoded(
            codes, scratch.operand(FLOAT32, chunk.shape) if codes.dtype.is_block else None
        )

    def _measure(self, chunk: Chunk, scratch: Scratch) -> Measure:
        source, _ = self.read(chunk, scratch)
        with about(self.subject):
            return self.quantizer.measure(self._centered(source, chunk, scratch), chunk)

    def _encode(self, slot: TensorSlot, chunk: Chunk, scratch: Scratch) -> Outcome:
        source, outcome = self.read(chunk, scratch)
        with about(self.subject), slot.codes.filling(chunk, scratch) as codes:
            destination = self.quantizer.attach(codes, chunk)
            centered = self._centered(source, chunk, scratch)
            tally = self.quantizer.encode(centered, destination, chunk)
            # Signs alone have no scale, so their distance from the values would mean nothing.
            noise = None
            if codes.dtype is not BINARY:
                noise = measure_noise(self._decoded(destination, centered, chunk, scratch), source)
        if destination.scaling and slot.scaling and not self.quantizer.scaling:
            for part, place in zip(destination.scaling.parts, slot.scaling.parts, strict=True):
                if part is not destination.scaling.global_scale:
                    with place.filling(
                        scales_under(chunk, self._block, place.spec.shape), scratch
                    ) as stored:
                        transfer(part, stored, is_fresh=True)
        return outcome + Outcome(tally, noise=noise)
