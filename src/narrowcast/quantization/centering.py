"""The mean row, and rows less it. Embeddings that lie in a narrow cone waste their codes on it.

Rows are summed in float64, in groups whose size depends on the width alone, and the groups' sums
are added up a fixed binary tree. So the mean has the same bits however the rows were shared out.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.operand import Operand
from narrowcast.quantization.block_extremes import find_extremes, to_extremes
from narrowcast.walk.transfer import DECODING, SideInputs, transfer

# Larger groups spread Python's cost for each; no chunk of a file can be smaller than one.
_GROUP_VALUES = 1 << 17


def check_centerable(shape: Shape, codes: DType) -> None:
    if len(shape) < 2 or not shape[0]:
        raise Error(f"{option('center')} subtracts the mean row, but the shape is {shape}.")
    if codes.is_block:
        raise Error(f"No reader of {codes} would add a mean back. Leave out {option('center')}.")


def rows_a_group(shape: Shape) -> int:
    return max(_GROUP_VALUES // (math.prod(shape[1:]) or 1), 1)


class _Subtree(NamedTuple):
    first_group: int
    groups: int
    sums: NDArray[np.float64]


class RowSums(NamedTuple):
    """The sums of some consecutive groups. Those of chunks add up, in their order."""

    subtrees: tuple[_Subtree, ...] = ()

    @classmethod
    def of(cls, rows: NDArray[Any], first_row: int = 0) -> RowSums:
        """`rows` are row-major, and start where a group does."""
        step, total = rows_a_group(rows.shape), cls()
        for start in range(0, len(rows), step):
            group = rows[start : start + step]
            with np.errstate(all="ignore"):
                sums = np.add.reduce(group, 0, np.float64)
            if not np.isfinite(sums).all():
                _check_finite(group, first_row + start)
            total += cls((_Subtree((first_row + start) // step, 1, sums),))
        return total

    @np.errstate(all="ignore")
    def __add__(self, other: RowSums) -> RowSums:  # type: ignore[override]
        stack = list(self.subtrees)
        for last in other.subtrees:
            while stack and _are_siblings(stack[-1], last):
                first, groups, sums = stack.pop()
                last = _Subtree(first, 2 * groups, sums + last.sums)
            stack.append(last)
        return RowSums(tuple(stack))

    @np.errstate(all="ignore")
    def mean(self, rows: int, dtype: DType) -> NDArray[Any]:
        mean = np.asarray(sum(each.sums for each in self.subtrees) / rows, dtype.numpy)
        if not np.isfinite(mean).all():
            raise Error(f"The rows' sum is too large for float64. Leave out {option('center')}.")
        return mean


class Envelope(NamedTuple):
    """The highest and the lowest value of each column, as keys. Those of chunks add up.

    Subtracting keeps a column's order, so less the mean these are the centred rows' extremes.
    """

    keys: NDArray[Any]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> Envelope:
        sides = (None, *(1 for _ in rows.shape[1:]))
        return cls(find_extremes(Operand.of(rows), sides, ends=2))

    def __add__(self, other: Envelope) -> Envelope:  # type: ignore[override]
        return Envelope(np.maximum(self.keys, other.keys))

    def less(self, center: NDArray[Any]) -> Operand:
        """The two rows, centred."""
        rows = Operand.of(np.ascontiguousarray(to_extremes(self.keys)[:, 0]))
        return subtract_center(rows, center, Operand.empty(rows.form))


def _are_siblings(left: _Subtree, right: _Subtree) -> bool:
    return left.groups == right.groups and left.first_group % (2 * left.groups) == 0


def _check_finite(rows: NDArray[Any], first_row: int) -> None:
    for row in np.flatnonzero(~np.isfinite(rows.reshape(len(rows), -1)).all(axis=1))[:1]:
        place = f"row {first_row + row:,} (from 0)"
        raise Error(f"{place} holds NaN or infinity, so the rows have no mean.")


def as_floats(values: Operand, room: Operand) -> NDArray[Any]:
    """The real values in the form of `room`, which is used unless they have that form already."""
    if values.form == room.form:
        return values.to_numpy()
    transfer(values, room, is_fresh=True)
    return room.to_numpy()


def subtract_center(values: Operand, center: NDArray[Any], out: Operand) -> Operand:
    transfer(values, out, DECODING, SideInputs(bias=Operand.of(center)))
    return out
