"""Buffers that one thread uses again for each chunk, since fresh memory is slow to touch."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DType
from narrowcast.jit.launcher import address_of
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

Bytes = NDArray[np.uint8]
Kept = TypeVar("Kept")

PAGE = 4096
_HUGE_PAGE = 2 << 20
# Enough for the codes, scales and zero points of two tensors that are read side by side.
_MOST_KEPT = 6


class Scratch:
    """Hands out buffers that stay valid until `recycle`. It serves one thread at a time."""

    def __init__(self) -> None:
        self._buffers: list[Bytes] = []
        self._taken = 0
        self._kept: dict[Hashable, Any] = {}
        # How many values reading itself has rounded to zero, as `--from` can do to text.
        self.flushed = 0

    def take(self, nbytes: int, file_offset: int = 0) -> Bytes:
        """A buffer that lies within its page as `file_offset` does, which direct writes need."""
        if self._taken == len(self._buffers):
            self._buffers.append(np.empty(0, np.uint8))
        if len(self._buffers[self._taken]) < nbytes + PAGE:
            self._buffers[self._taken] = _new_buffer(nbytes + PAGE)
        buffer = self._buffers[self._taken]
        self._taken += 1
        skip = (file_offset - address_of(buffer)) % PAGE
        return buffer[skip : skip + nbytes]

    def operand(self, dtype: DType, shape: Shape) -> Operand:
        """Room for row-major values."""
        return over(self.take(dtype.nbytes(math.prod(shape))), dtype, shape)

    def recycle(self) -> None:
        self._taken = 0

    def keep(self, owner: Hashable, make: Callable[[], Kept]) -> Kept:
        """What a reader carries from chunk to chunk, such as an open file. It is made once."""
        kept: Kept = self._kept.pop(owner) if owner in self._kept else make()
        self._kept[owner] = kept
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return kept


def _new_buffer(nbytes: int) -> Bytes:
    """A large one is all huge pages, which a disk takes in a few pieces and not in hundreds."""
    if nbytes < _HUGE_PAGE // 8:
        return np.empty(nbytes, np.uint8)
    rounded = nbytes + -nbytes % _HUGE_PAGE
    room = np.empty(rounded + _HUGE_PAGE, np.uint8)  # NumPy asks for huge pages from 4 MiB up.
    return room[-address_of(room) % _HUGE_PAGE :][:rounded]


def over(data: Bytes, dtype: DType, shape: Shape) -> Operand:
    """An operand on bytes as files hold them: row-major and packed."""
    return Operand(stored_form(dtype, shape), address_of(data), data, data.flags.writeable)


@functools.lru_cache
def stored_form(dtype: DType, shape: Shape) -> Form:
    return Form.dense(dtype, shape, packs=True)
