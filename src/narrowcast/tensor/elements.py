"""Reading and writing single elements, in a few µs each where a view and a transfer take 80."""

import functools
from collections.abc import Iterator

import numpy as np

from narrowcast.dtypes import FLOAT64, INT64, DType
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.walk.space import Access
from narrowcast.walk.transfer import DECODING, plan_transfer, real_dtype
from narrowcast.walk.transfer_kernel import Rules
from narrowcast.walk.walk import Walk

SATURATING = Rules(overflow="saturate")


class Elements:
    """The elements of one operand that is not empty. Indices are whole numbers within bounds."""

    def __init__(self, operand: Operand) -> None:
        self._first = view(operand, [0] * len(operand.shape)).form
        self._real = real_dtype(operand.form)
        self._new_value = functools.partial(np.empty, (), self._real.storage)
        self._walks: dict[tuple[int, DType | None], Walk] = {}
        # For each buffer, its first bit, and each axis along which it moves.
        self._buffers = [
            (8 * address + access.form.phase, list(_moving_axes(access)))
            for address, access in zip(operand.addresses, Access(operand.form).parts(), strict=True)
        ]

    def read(self, index: Shape) -> float:
        value = self._new_value()
        walk, addresses = self._find(index, None)
        walk.run(*addresses, value)
        number: float = value.item()
        return number

    def write(self, index: Shape, number: object) -> bool:
        """Store a plain Python number. Return False, and store nothing, for anything else."""
        is_float = type(number) is float and number == number
        if not (is_float or (type(number) is int and INT64.min <= number <= INT64.max)):
            return False
        dtype = FLOAT64 if is_float else INT64
        walk, addresses = self._find(index, dtype)
        walk.run(np.array(number, dtype.storage), *addresses)
        return True

    def _find(self, index: Shape, written: DType | None) -> tuple[Walk, list[int]]:
        addresses: list[int] = []
        for bit, axes in self._buffers:
            for axis, side, stride in axes:
                bit += index[axis] // side * stride
            if not addresses:
                variant = bit & 7, written
            addresses.append(bit >> 3)
        if variant not in self._walks:
            self._walks[variant] = self._plan(*variant)
        return self._walks[variant], addresses

    def _plan(self, phase: int, written: DType | None) -> Walk:
        element = self._first._replace(phase=phase)
        if written:
            return plan_transfer((("source", Form.dense(written, ())),), element, SATURATING)
        return plan_transfer((("source", element),), Form.dense(self._real, ()), DECODING)


def _moving_axes(access: Access) -> Iterator[tuple[int, int, int]]:
    for axis, (size, stride) in enumerate(zip(access.form.shape, access.form.strides, strict=True)):
        if size > 1:
            yield axis, (access.block and access.block[axis]) or 1, stride
