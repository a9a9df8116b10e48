"""What a subscript such as `[2, ..., ::2]` picks along each axis."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.errors import Error
from narrowcast.layout import BoundsError, Layout, Shape, as_integers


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
    items = _items(subscript)
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    named = len(items) - (gap < len(items))
    if named > layout.ndim:
        raise BoundsError(f"The shape {layout.shape} takes {layout.ndim} indices, but got {named}.")
    items[gap : gap + 1] = [slice(None)] * (layout.ndim - named)
    return [_pick(item, axis, layout) for axis, item in enumerate(items)]


def has_new_axes(subscript: object) -> bool:
    return any(item is None for item in _items(subscript))


def around_new_axes(subscript: object, layout: Layout) -> tuple[tuple[slice, ...], Shape]:
    """For a subscript with None in it: slices that pick the same values, and the result's shape."""
    items = _items(subscript)
    picked = picks(tuple(item for item in items if item is not None), layout)
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    named = sum(item is not None and item is not ... for item in items)
    items[gap : gap + 1] = [slice(None)] * (layout.ndim - named)
    slices, shape, following = [], [], iter(picked)
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(pick := next(following), range):
            slices.append(item)
            shape.append(len(pick))
        else:
            slices.append(slice(pick, pick + 1))
    return tuple(slices), tuple(shape)


def leading_ids(subscript: object, shape: Shape) -> tuple[NDArray[np.intp], list[Any]] | None:
    """The rows that an array of ids or a mask picks, if one comes first, and the other indices."""
    first, *rest = _items(subscript) or [None]
    if not shape or not (isinstance(first, list | range) or getattr(first, "ndim", 0) > 0):
        return None
    ids = np.asarray(first)
    if ids.dtype == bool and ids.shape == shape[:1]:
        return np.flatnonzero(ids), rest
    if ids.dtype.kind not in "iu" and (ids.size or ids.dtype == bool):
        raise Error(
            f"Rows are picked by whole numbers, or by a mask of the shape {shape[:1]}, "
            f"but these are {ids.dtype} of the shape {ids.shape}."
        )
    for end in (ids.min(), ids.max()) if ids.size else ():
        Layout(shape[:1]).place(0, int(end))
    ids = ids.astype(np.intp)
    return np.where(ids < 0, ids + shape[0], ids), rest


def resolved_shape(sizes: Any, shape: Shape) -> Shape:
    """Another shape of the same size, in which one -1 stands for whatever is left.

    >>> resolved_shape((-1, 4), (2, 3, 4))
    (6, 4)
    """
    given, size = as_integers("shape", sizes), math.prod(shape)
    known = math.prod(each for each in given if each != -1)
    new = tuple(size // known if each == -1 and known else each for each in given)
    if given.count(-1) > 1 or min(new, default=0) < 0 or math.prod(new) != size:
        raise Error(f"The shape {shape} has {size:,} values, which do not make the shape {given}.")
    return new


def _items(subscript: object) -> list[Any]:
    return list(subscript) if isinstance(subscript, tuple) else [subscript]


def _pick(item: Any, axis: int, layout: Layout) -> int | range:
    try:
        if isinstance(item, slice):
            return range(layout.shape[axis])[item]
        if isinstance(item, bool):
            raise TypeError
        index = operator.index(item)
    except (TypeError, ValueError):
        raise Error(
            "A Tensor takes whole numbers, slices, None and one ... as indices, and is read by an "
            f"array of ids as the first, but got {item!r}. For others, index np.asarray(tensor)."
        ) from None
    return layout.place(axis, index)
