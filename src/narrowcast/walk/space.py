"""The index space of a walk, cut and merged until its axes are as few and as plain as can be."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from narrowcast.dtypes import INT64, UINT8
from narrowcast.layout import Shape
from narrowcast.operand.form import Block, Form


class Access(NamedTuple):
    """One operand of a walk, and what the body does with it. Forms broadcast as in NumPy."""

    form: Form
    role: Literal["read", "write", "stream", "update", "index"] = "read"
    """`stream` writes past the caches where it can. `update` reads and writes an accumulator."""
    block: Block | None = None
    """If given, the form has one element for each block."""
    each_thread: int = 0
    """The bytes from one thread's copy of the operand to the next."""

    @classmethod
    def of_index(cls, shape: Shape, whole: Shape, origin: int) -> "Access":
        """Row-major positions in `whole`. Its address is `origin`, the first element's position.

        Only `origin % 4` matters to the plan.
        """
        strides = Form.dense(UINT8, whole).strides
        return cls(Form(UINT8, shape, strides, phase=origin % 4), "index")

    @classmethod
    def of_record(cls, words_each_thread: int = 0) -> "Access":
        """A record that every tile sees whole: one for all, or one for each thread to update."""
        return cls(Form(INT64, (), ()), each_thread=8 * words_each_thread)

    @classmethod
    def of_word(cls) -> "Access":
        """A number that changes from run to run, given in place of an address."""
        return cls(Form(UINT8, (), ()), "index")

    @property
    def is_output(self) -> bool:
        return self.role in ("write", "stream")

    def parts(self) -> list["Access"]:
        """One for each buffer: the codes, then any scales."""
        if self.form.scaling is None:
            return [self]
        block = self.form.scaling.block
        return [self, *(Access(part, block=block) for part in self.form.scaling.parts)]


class Axis(NamedTuple):
    size: int
    strides: Shape
    """In bits, for each buffer."""


class Region(NamedTuple):
    """A box in which every buffer has a fixed stride along every axis."""

    axes: list[Axis]
    """Innermost first, and at least two."""
    offsets: Shape


def regions(shape: Shape, accesses: Sequence[Access]) -> Iterator[Region]:
    """Cover `shape`. An axis with blocks becomes two, and a short last block its own region."""
    # The first output's memory order leads, since scattered writes cost more than reads.
    leader = next((at for at, access in enumerate(accesses) if access.is_output), 0)
    cuts = [_cut_axis(shape, axis, accesses) for axis in range(len(shape))]
    for pieces in itertools.product(*cuts):
        axes = [axis for piece in pieces for axis in piece.axes][::-1]  # Ties go to the last.
        offsets = tuple(sum(piece.offsets[at] for piece in pieces) for at in range(len(accesses)))
        if all(axis.size for axis in axes):
            merged = _merge(sorted(axes, key=lambda axis: _closeness(axis, leader)))
            filler = [Axis(1, tuple(access.form.width for access in accesses))] * (not merged)
            filler += [Axis(1, (0,) * len(accesses))] * (len(merged) < 2)
            yield Region(merged + filler, offsets)


def _cut_axis(shape: Shape, axis: int, accesses: Sequence[Access]) -> list[Region]:
    size = shape[axis]
    strides = tuple(_stride(access.form, axis - len(shape)) for access in accesses)
    sides = [(access.block[axis] or size) if access.block else 1 for access in accesses]
    proper = {side for side in sides if 1 < side < size}
    start = (0,) * len(accesses)
    if not proper:
        return [Region([Axis(size, strides)], start)]
    (block,) = proper  # `share_blocks` brings operands to one size.
    count, rest = divmod(size, block)
    across = tuple(s * block if side == 1 else s for s, side in zip(strides, sides, strict=True))
    within = tuple(s if side == 1 else 0 for s, side in zip(strides, sides, strict=True))
    return [
        Region([Axis(count, across), Axis(block, within)], start),
        Region([Axis(rest, within)], tuple(count * stride for stride in across)),
    ]


def _stride(form: Form, axis_from_end: int) -> int:
    has_axis = -axis_from_end <= len(form.shape) and form.shape[axis_from_end] != 1
    return form.strides[axis_from_end] if has_axis else 0


def _closeness(axis: Axis, leader: int) -> float:
    return abs(axis.strides[leader]) or float("inf")


def _merge(axes: list[Axis]) -> list[Axis]:
    """Drop axes of size 1, and join neighbours along which every buffer just carries on."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if merged and axis.strides == tuple(merged[-1].size * s for s in merged[-1].strides):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return merged
