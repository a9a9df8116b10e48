"""Choosing the scales and codes of ggml's blocks, with one block in each vector lane.

The search of `fitting` gives each sub-block the scale and offset that it would like. Where a type
stores those as small integers, the largest sets the block's float16 unit. Each sub-block then tries
the integers around its own, since rounding moves the levels. Codes come last, from what is stored.
"""

from collections.abc import Sequence

from narrowcast.block_types import BlockFields, BlockType, Field
from narrowcast.codec.decoder import decode
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import FLOAT16
from narrowcast.jit import F32, I32, Pointer, Variable, Vector, constant, loop, select, stack
from narrowcast.jit.arithmetic import clamp, copy_sign, nearest
from narrowcast.quantization.blocks.candidates import candidates_for
from narrowcast.quantization.blocks.units import UnitFitter
from narrowcast.quantization.fitting import Best, BlockFitter, Fit, FitSums, reciprocal
from narrowcast.quantization.levels import IntegerLevels, Levels, TableLevels


class StackedVectors:
    """Vectors on the stack, for a loop to index at run time."""

    def __init__(self, memory: Pointer, lanes: int) -> None:
        self.memory, self.lanes = memory, lanes

    @classmethod
    def empty(cls, count: int, lanes: int) -> "StackedVectors":
        return cls(stack(F32, count * lanes), lanes)

    def start(self, row: Vector | int) -> Pointer:
        return self.memory + row * self.lanes

    def __getitem__(self, row: Vector | int) -> Vector:
        return self.start(row).load(self.lanes)

    def __setitem__(self, row: Vector | int, value: Vector) -> None:
        self.start(row).store(value)


def levels_of(fields: BlockFields) -> Levels:
    codes = fields.codes
    return TableLevels(fields.table) if fields.table else IntegerLevels(codes.low, codes.high)


class BlockScales:
    """The float16 `scale` and `offset` of each lane's block, and the integers of its sub-blocks."""

    def __init__(
        self,
        dtype: BlockType,
        values: StackedVectors,
        weights: StackedVectors | None,
        is_searched: bool,
    ) -> None:
        assert dtype.fields is not None
        self._fields, self._values, self._weights = dtype.fields, values, weights
        self._levels, self.count = levels_of(dtype.fields), dtype.values // dtype.fields.sub_block
        self._candidates = candidates_for(dtype.fields, bool(weights)) if is_searched else None
        self.sub_scales, self.sub_offsets = (
            StackedVectors.empty(self.count, values.lanes) for _ in range(2)
        )
        if self._fields.sub_scales:
            self._choose_two_levels(self._fields.sub_scales, self._fields.sub_offsets)
        else:
            self._wanted = self._fit(self._fitter(0))
            self.scale, self.offset = _half(self._wanted.scale), _half(self._wanted.offset)

    def of(self, sub_block: Vector) -> tuple[Vector, Vector]:
        """The scale and offset that a sub-block is decoded with."""
        if not self._fields.sub_scales:
            return self.scale, self.offset
        return self.scale * self.sub_scales[sub_block], -self.offset * self.sub_offsets[sub_block]

    def encode(self, codes: StackedVectors) -> tuple[Vector, Vector]:
        """Fill `codes` with I32. Count the values that become zero, and all that were not."""
        fields, size = self._fields, self._fields.sub_block
        is_ggml_rule = not (self._candidates or fields.sub_scales or fields.table)
        flushed, nonzero = (Variable(constant(0, I32, codes.lanes)) for _ in range(2))
        for sub_block in loop(self.count):
            scale, offset = self.of(sub_block)
            # Without a search, ggml chooses codes before it rounds the scale and offset.
            divisor, origin = self._wanted[:2] if is_ggml_rule else (scale, offset)
            inverse = reciprocal(divisor)
            for row in loop(sub_block * size, (sub_block + 1) * size):
                value = self._values[row]
                scaled = (value if fields.offset is None else value - origin) * inverse
                code = _round_as_ggml(scaled, fields.codes) if is_ggml_rule else self._code(scaled)
                codes[row] = code
                real = scale if fields.table else code.to(F32) * scale  # No table has a zero.
                is_zero = real == (0 if fields.offset is None else -offset)
                flushed.value += (is_zero & (value != 0)).to(I32)
                nonzero.value += (value != 0).to(I32)
        return flushed.value, nonzero.value

    def _code(self, scaled: Vector) -> Vector:
        levels = self._levels
        return (levels.index if isinstance(levels, TableLevels) else levels.nearest)(scaled).to(I32)

    def _fitter(self, sub_block: Vector | int) -> BlockFitter:
        size = self._fields.sub_block
        weights = self._weights.start(sub_block * size) if self._weights else None
        values = self._values.start(sub_block * size)
        return BlockFitter(self._levels, values, weights, size, self._values.lanes)

    def _fit(self, fitter: BlockFitter) -> Fit:
        fields, levels, zero = self._fields, self._levels, fitter.zero
        if fields.offset is not None:
            max_offset = 0 if fields.sub_offsets else None
            if self._candidates:
                fit = fitter.fit_scale_and_offset(self._candidates.margins, max_offset=max_offset)
                return fitter.refined(fit, max_offset)
            low = select(fitter.low > 0, 0, fitter.low) if fields.sub_offsets else fitter.low
            return Fit((fitter.high - low) / levels.high, low, zero)
        # The lowest level is the largest in magnitude, so the largest value goes there.
        extreme = select(fitter.high > -fitter.low, fitter.high, fitter.low)
        if self._candidates:
            return fitter.fit_scale(extreme / levels.low, self._candidates.stretches)
        if fields.codes.is_twos_complement:
            return Fit(abs(extreme) / levels.high, zero, zero)
        return Fit(
            (extreme if fields.sub_scales else self._first_extreme()) / levels.low, zero, zero
        )

    def _first_extreme(self) -> Vector:
        """Of two values with the largest magnitude, ggml takes the sign of the first."""
        extreme = Variable(constant(0, F32, self._values.lanes))
        for row in loop(self._fields.sub_block):
            _keep_larger(extreme, self._values[row])
        return extreme.value

    def _choose_two_levels(self, sub_scales: Field, sub_offsets: Field | None) -> None:
        zero = constant(0, F32, self._values.lanes)
        largest_scale, largest_offset = Variable(zero), Variable(zero)
        for sub_block in loop(self.count):
            fit = self._fit(self._fitter(sub_block))
            self.sub_scales[sub_block], self.sub_offsets[sub_block] = fit.scale, -fit.offset
            _keep_larger(largest_scale, fit.scale)
            _keep_larger(largest_offset, -fit.offset)
        self.scale = _unit(largest_scale.value, sub_scales)
        self.offset = _unit(largest_offset.value, sub_offsets) if sub_offsets else zero
        per_scale, per_offset = reciprocal(self.scale), reciprocal(self.offset)
        for sub_block in loop(self.count):
            scale = nearest(self.sub_scales[sub_block] * per_scale)
            offset = nearest(self.sub_offsets[sub_block] * per_offset)
            self.sub_scales[sub_block] = _within(scale, sub_scales)
            self.sub_offsets[sub_block] = _within(offset, sub_offsets)
        if self._candidates:
            self._polish(self._candidates.steps, zero)

    def _polish(self, steps: Sequence[tuple[int, int]], zero: Vector) -> None:
        """Try the integers around each sub-block's own, and then fit the units to the best."""
        fields, units = self._fields, UnitFitter(self.scale, self.offset, zero)
        for sub_block in loop(self.count):
            fitter = self._fitter(sub_block)
            rounded = self.sub_scales[sub_block], self.sub_offsets[sub_block]
            best = Best(zero + float("inf"), *rounded, zero, zero, zero)
            for scale_step, offset_step in fitter.each(steps):
                sub_scale = _within(rounded[0] + scale_step, fields.sub_scales)
                sub_offset = _within(rounded[1] + offset_step, fields.sub_offsets)
                scale, inverse = self.scale * sub_scale, reciprocal(self.scale * sub_scale)
                offset = -self.offset * sub_offset if fields.sub_offsets else None
                sums = fitter.sums(inverse, None if offset is None else -offset * inverse)
                best.offer(fitter.error(sums, scale, offset), sub_scale, sub_offset, *sums)
            sub_scale, sub_offset, *kept = best.kept
            self.sub_scales[sub_block], self.sub_offsets[sub_block] = sub_scale, sub_offset
            units.add(fitter, FitSums(*kept), sub_scale, sub_offset)
        best = Best(zero, self.scale, self.offset)
        scale, offset = map(_half, units.solve())
        best.offer(units.added_error(scale, offset), scale, offset)
        self.scale, self.offset = best.kept


def half_codes(value: Vector) -> Vector:
    return encode(value, FLOAT16, overflow="saturate").codes


def _half(value: Vector) -> Vector:
    return decode(half_codes(value), FLOAT16)


def _unit(largest: Vector, field: Field) -> Vector:
    """The float16 that puts `largest` at the far end of a field. A subnormal one is rounded up."""
    unit = largest / (field.low or field.high)
    nudge = copy_sign(constant(FLOAT16.smallest_subnormal / 2, F32), unit)
    return _half(unit + nudge)


def _keep_larger(largest: Variable, value: Vector) -> None:
    largest.value = select(abs(value) > abs(largest.value), value, largest.value)


def _within(value: Vector, field: Field | None) -> Vector:
    return clamp(value, field.low, field.high) if field else value


def _round_as_ggml(scaled: Vector, codes: Field) -> Vector:
    """Ties go away from zero in q8_0, and up in the other types."""
    scaled = clamp(scaled, codes.low, codes.high)
    if codes.is_twos_complement:
        return (scaled + copy_sign(constant(0.5 - 2**-25, F32), scaled)).to(I32)
    return (scaled + (0.5 - codes.low)).to(I32) + codes.low
