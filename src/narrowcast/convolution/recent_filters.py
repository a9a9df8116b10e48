"""What `conv` remembers of small integer filters.

Checking their scales and working out their tables takes far longer than a small layer does to run.
So that work is kept for the latest few, beside their bytes, which each call compares in full: an
array that has been changed in place is new.
"""

import ctypes
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from narrowcast.convolution.call import Filters
from narrowcast.jit.launcher import address_of
from narrowcast.tensor.calls import Argument

# Larger filters take longer to pack than to check. Each that is kept is held about three times.
_MOST_BYTES, _MOST_KEPT = 64 << 10, 64
# Filters are found by this much of each of their buffers, since hashing is slower than comparing.
_HASHED_BYTES = 64


class _KeptFilters(NamedTuple):
    contents: list[bytes]
    derived: dict[str, Any]


_kept: dict[Hashable, _KeptFilters] = {}


class RecentFilters:
    """For the weights and biases of one prepared call."""

    def __init__(self, weight: Argument, bias: Argument | None) -> None:
        self._arguments = [each for each in (weight, bias) if each]
        self._extents = [part.extent() for each in self._arguments for part in each.form.parts]
        self._is_small = sum(high - low for low, high in self._extents) <= _MOST_BYTES

    def recall(self, filters: Filters, detach: Callable[[Filters], None]) -> None:
        """Give `filters` what was derived from the same bytes before, or keep theirs from now on.

        `detach` must leave nothing in `filters.derived` that reads the caller's arrays.
        """
        if not self._is_small:
            return
        contents = self._contents(filters)
        key = self, *[each[:_HASHED_BYTES] for each in contents]
        if (kept := _kept.get(key)) and kept.contents == contents:
            filters.derived = kept.derived
            return
        detach(filters)
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = _KeptFilters(contents, filters.derived)

    def _contents(self, filters: Filters) -> list[bytes]:
        arrays = zip(self._arguments, (filters.weight, filters.bias), strict=False)
        buffers = [buffer for argument, array in arrays for buffer in argument.buffers(array)]
        return [
            ctypes.string_at((at if isinstance(at, int) else address_of(at)) + low, high - low)
            for at, (low, high) in zip(buffers, self._extents, strict=True)
        ]
