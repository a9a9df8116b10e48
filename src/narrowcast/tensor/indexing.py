"""What a subscript such as `[2, ..., ::2]` picks along each axis."""

import operator
from typing import Any

from narrowcast.errors import Error
from narrowcast.layout import BoundsError, Layout, Shape


def element_index(subscript: Any, shape: Shape) -> Shape | None:
    """The subscript, if it is just a plain index within bounds for every axis."""
    index = subscript if type(subscript) is tuple else (subscript,)
    if len(index) != len(shape):
        return None
    for at, size in zip(index, shape):  # noqa: B905
        if type(at) is not int or not 0 <= at < size:
            return None
    return index


def picks(subscript: object, layout: Layout) -> list[int | range]:
    """An index in bounds, or a range, for every axis."""
    items = list(subscript) if isinstance(subscript, tuple) else [subscript]
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    named = len(items) - (gap < len(items))
    if named > layout.ndim:
        raise BoundsError(f"The shape {layout.shape} takes {layout.ndim} indices, but got {named}.")
    items[gap : gap + 1] = [slice(None)] * (layout.ndim - named)
    return [_pick(item, axis, layout) for axis, item in enumerate(items)]


def _pick(item: Any, axis: int, layout: Layout) -> int | range:
    try:
        if isinstance(item, slice):
            return range(layout.shape[axis])[item]
        if isinstance(item, bool):
            raise TypeError
        index = operator.index(item)
    except (TypeError, ValueError):
        raise Error(
            f"A Tensor takes whole numbers, slices and one ... as indices, but got {item!r}. "
            "For anything else, index np.asarray(tensor)."
        ) from None
    return layout.place(axis, index)
