"""An operand: a form at an address, and the object that keeps that memory alive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.dtypes import UINT8, DType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.jit.settings import CACHED_PLANS
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling


class Operand(NamedTuple):
    form: Form
    address: int
    owner: object
    is_writable: bool = True
    scaling: Scaling[Operand] | None = None

    @classmethod
    def of(cls, array: NDArray[Any], dtype: DType | None = None) -> Operand:
        """Wrap an array. With `dtype`, its elements are that format's bit patterns."""
        form = _array_form(array.dtype, array.shape, array.strides, dtype)
        return cls(form, address_of(array), array, array.flags.writeable)

    @classmethod
    def empty(cls, form: Form) -> Operand:
        """New memory for a dense form. The unused bits of a last packed byte are zero."""
        return cls.allocator(form)()

    @classmethod
    def allocator(cls, form: Form, alignment: int = 1) -> Callable[..., Operand]:
        """What makes `empty(form)`, given the scales if the form has any."""
        nbytes, spare_bits = -(-form.size * form.width // 8), -form.size * form.width % 8
        room = nbytes + alignment - 1

        def allocate(scaling: Scaling[Operand] | None = None) -> Operand:
            memory, start = np.empty(room, _BYTE), 0
            address = address_of(memory)
            if alignment > 1:
                start = -address % alignment
                address += start
            if spare_bits:
                memory[start + nbytes - 1] = 0
            # This takes half the time of the named tuple's own constructor.
            return tuple.__new__(cls, (form, address, memory, True, scaling))

        return allocate

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def shape(self) -> Shape:
        return self.form.shape

    @property
    def addresses(self) -> list[int]:
        """One for each of `form.parts`."""
        addresses = [self.address]
        for part in self.scaling[1:] if self.scaling else ():
            if part:
                addresses.append(part.address)  # A comprehension takes longer.
        return addresses

    def scaled(self, scaling: Scaling[Operand] | None) -> Operand:
        """The same codes under other scales, or under none."""
        forms = scaling.map(lambda part: part.form) if scaling else None
        return self._replace(form=self.form._replace(scaling=forms), scaling=scaling)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Operand:
        """Another view of the codes, `offset` bits further on, without scales."""
        whole_bytes, phase = divmod(self.form.phase + offset, 8)
        form = self.form._replace(
            shape=tuple(shape), strides=tuple(strides), phase=phase, scaling=None
        )
        return Operand(form, self.address + whole_bytes, self.owner, self.is_writable)

    def overlaps(self, other: Operand) -> bool:
        """Whether the codes of the two might share memory."""
        (low, high), (other_low, other_high) = self.form.extent(), other.form.extent()
        distance = other.address - self.address
        return max(low, other_low + distance) < min(high, other_high + distance)

    def check_writable(self, name: str) -> None:
        if not self.is_writable:
            raise Error(f"{name} is read-only. Write into a copy of it.")
        if self.form.overlaps_itself():
            raise Error(
                f"{name} overlaps itself, as a broadcast view does. Write into a copy of it."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """An address means nothing in another process, so the bytes that it spans go instead."""
        low, high = self.form.extent()
        span = Operand(Form(UINT8, (high - low,), (8,)), self.address + low, self.owner)
        return _unpickle, (self.form, span.to_numpy(), low, self.is_writable, self.scaling)

    def to_numpy(self) -> NDArray[Any]:
        """A view of unpacked codes, as the format's `storage` type."""
        assert not self.form.is_packed
        storage = self.dtype.storage
        interface = {
            "version": 3,
            "data": (self.address or address_of(_NOTHING), not self.is_writable),
            "shape": self.shape,
            "strides": tuple(stride // 8 for stride in self.form.strides),
            "typestr": (storage.newbyteorder() if self.form.is_swapped else storage).str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))


def _unpickle(
    form: Form,
    span: NDArray[np.uint8],
    low: int,
    is_writable: bool,
    scaling: Scaling[Operand] | None,
) -> Operand:
    return Operand(
        form, address_of(span) - low, span, is_writable and span.flags.writeable, scaling
    )


# An empty tensor may have a null address, which NumPy does not take.
_NOTHING = np.empty(1)
_BYTE = np.dtype(np.uint8)
_dtype_of = functools.cache(dtypes.dtype)  # NumPy takes microseconds to spell a type's name.


@functools.lru_cache(CACHED_PLANS)
def _array_form(numpy: np.dtype[Any], shape: Shape, strides: Shape, dtype: DType | None) -> Form:
    bits = tuple(8 * stride for stride in strides)
    is_swapped = not numpy.isnative and numpy.itemsize > 1
    return Form(dtype or _dtype_of(numpy), shape, bits, is_swapped=is_swapped)
