"""Named tuples as native structs of 64-bit words, which is how shapes reach a kernel at run time.

One class serves both sides. Python fills it with numbers and calls `pack`; a kernel calls `read`
and gets the same class, filled with its own values.
"""

import itertools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import numpy as np

from narrowcast.jit import I64, Pointer, stack
from narrowcast.jit.launcher import address_of

Record = TypeVar("Record", bound=tuple[Any, ...])

Word = Annotated[Any, "an int in Python, and a Vector in a kernel"]
Address = Annotated[Any, "an address or an array in Python, and a Pointer in a kernel"]
Quad = Annotated[tuple[Word, ...], 4]
"""One number for each of image, depth, height and width. A tuple's annotation is its length."""


def pack(record: tuple[Any, ...]) -> list[int]:
    """The record's words. They point into its arrays, so it must outlive them."""
    return [address_of(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in _leaves(record)]


def read(kind: type[Record], memory: Pointer) -> Record:
    words, places = memory.view(I64), itertools.count()

    def take(kind: Any) -> Any:
        if kind is Word:
            return words[next(places)]
        if kind is Address:
            return words.pointer(next(places))
        if typing.get_origin(kind) is Annotated:
            items, length = typing.get_args(kind)
            return tuple(take(typing.get_args(items)[0]) for _ in range(length))
        return kind(*map(take, typing.get_type_hints(kind, include_extras=True).values()))

    return typing.cast(Record, take(kind))


def write(record: tuple[Any, ...]) -> Pointer:
    """Put a record on a kernel's stack, to pass it to another kernel."""
    leaves = list(_leaves(record))
    words = stack(I64, len(leaves))
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Pointer):
            words.set_pointer(place, leaf)
        else:
            words[place] = leaf
    return words


def _leaves(record: tuple[Any, ...]) -> Iterator[Any]:
    for field in record:
        yield from _leaves(field) if isinstance(field, tuple) else [field]
