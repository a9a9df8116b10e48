"""A last least-squares step for the float16 units of a block, once all its integers are chosen.

Real importance can be a million times larger in one column than in the rest. Six-bit scales cannot
put such a value on a level, but a slight change of the units can.
"""

from narrowcast.jit import Variable, Vector
from narrowcast.quantization.fitting import BlockFitter, FitSums, reciprocal

# With one dominant column the two equations are nearly the same. This keeps their solution small.
_DAMPING = 1 + 2.0**-10


class UnitFitter:
    """The error of a whole block, as a quadratic in changes to its `scale` and `offset`."""

    def __init__(self, scale: Vector, offset: Vector, zero: Vector) -> None:
        self._scale, self._offset = scale, offset
        self._terms = [Variable(zero) for _ in range(5)]

    def add(
        self, fitter: BlockFitter, sums: FitSums, sub_scale: Vector, sub_offset: Vector
    ) -> None:
        """Count one sub-block, whose levels have these `sums`."""
        scale, offset = self._scale * sub_scale, self._offset * sub_offset
        terms = (
            sub_scale * sub_scale * sums.level_squared,
            sub_offset * sub_offset * fitter.total_weight,
            sub_scale * sub_offset * sums.level,
            sub_scale * (sums.level_times_value - scale * sums.level_squared + offset * sums.level),
            sub_offset * (scale * sums.level - offset * fitter.total_weight - fitter.total_value),
        )
        for total, term in zip(self._terms, terms, strict=True):
            total.value += term

    def solve(self) -> tuple[Vector, Vector]:
        """The best scale and offset. An offset that no sub-block uses stays as it is."""
        scales, offsets, cross, scale_pull, offset_pull = (each.value for each in self._terms)
        per_offset = reciprocal(offsets * _DAMPING)
        pull = scale_pull + cross * per_offset * offset_pull
        change = pull * reciprocal(scales * _DAMPING - cross * per_offset * cross)
        return self._scale + change, self._offset + (offset_pull + cross * change) * per_offset

    def added_error(self, scale: Vector, offset: Vector) -> Vector:
        scales, offsets, cross, scale_pull, offset_pull = (each.value for each in self._terms)
        scale, offset = scale - self._scale, offset - self._offset
        own = scale * (scale * scales - 2 * scale_pull) + offset * (
            offset * offsets - 2 * offset_pull
        )
        return own - 2 * scale * offset * cross
