"""A transposed layer's weights, as ordinary filters, and the part that each phase takes."""

from typing import Any

import numpy as np

from narrowcast.convolution.call import Filters
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.layer import own_copy
from narrowcast.convolution.phases import Ranges, as_filters
from narrowcast.errors import Error
from narrowcast.operand.form import Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.scales import Granularity
from narrowcast.walk.transfer import real_values


class TransposedFilters:
    """A copy. Integers keep their codes if each filter has one scale, and the rest are values."""

    def __init__(self, weight: Any, bias: Any, window: Window) -> None:
        given = as_operand(weight, "weight", allows_grad=True)
        self._bias = None if bias is None else own_copy(bias, "bias")
        self._by_taps: dict[Ranges, Filters] = {}
        scaling = _filter_scaling(given, window) if given.dtype.is_integer else None
        values = real_values(given.scaled(None) if scaling else given)
        self._weight = Operand.of(as_filters(values, window)).scaled(scaling)
        self._spent_block = given.scaling.block if given.scaling and not scaling else None

    def of_taps(self, taps: Ranges | None = None) -> Filters:
        shape = self._weight.shape
        taps = taps or tuple(map(range, shape[2:]))
        if (filters := self._by_taps.get(taps)) is None:
            weight = Tensor(view(self._weight, [*map(range, shape[:2]), *taps]))
            filters = self._by_taps[taps] = Filters(weight, self._bias)
        return filters

    def of_stack(self, taps: list[Ranges]) -> Filters:
        """The real values of several phases' filters, one phase after another."""
        if (filters := self._by_taps.get(key := sum(taps, ()))) is None:
            weights = [real_values(self.of_taps(each).weight.operand) for each in taps]
            bias = (
                None if self._bias is None else np.tile(real_values(self._bias.operand), len(taps))
            )
            filters = self._by_taps[key] = Filters(np.concatenate(weights), bias)
        return filters

    def check_exact(self) -> None:
        if self._spent_block:
            axis, block = Granularity.of(self._spent_block)
            raise Error(
                "For exact integer sums a transposed weight must have one scale, or one for each "
                f"filter (axis=1), but has axis={axis} and block={block}. Quantize it that way, "
                "or dequantize x."
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_taps": {}}


def _filter_scaling(weight: Operand, window: Window) -> Scaling[Operand] | None:
    """The weight's scales along the filters, or None unless each filter has just one."""
    if weight.scaling is None or not weight.form.size:
        return None
    grid, block = grid_shape(weight.shape, weight.scaling.block), weight.scaling.block
    channel_side, filter_side = (block[axis] or weight.shape[axis] for axis in (0, 1))
    if max(grid[2:]) > 1 or (grid[0] > 1 and channel_side % window.group_channels):
        return None
    is_uniform = block[:2] == (None, None)
    groups, filters = np.divmod(
        np.arange(1 if is_uniform else window.filters), window.group_filters
    )
    cells = groups * window.group_channels // channel_side, filters // filter_side

    def along_filters(part: Operand) -> Operand:
        values = real_values(part)
        if not part.shape:
            return Operand.of(values.copy())
        return Operand.of(np.broadcast_to(values, grid)[cells][:, None])

    sides = None if is_uniform else 1, *[None] * (len(grid) - 1)
    return weight.scaling.map(along_filters)._replace(block=sides)
