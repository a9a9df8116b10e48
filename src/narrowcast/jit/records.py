"""Named tuples as native structs of 64-bit words: the one way in which parameters reach a kernel.

One class serves both sides. Python fills it with numbers and gives it to a `Job`, or to `as_words`.
A kernel calls `read` and gets the same class, filled with its own values. Results come back through
a record that the kernel updates `in_place`, and that Python reads with an `unpacker`.

A field is a `Word`, a `Float`, an `Address`, another record, a tuple of fixed length such as
`Quad`, or a `Table` of any of these.
"""

import ctypes
import functools
import itertools
import struct
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import Pointer, stack
from narrowcast.jit.vector import F64, I64, Value

Record = TypeVar("Record", bound=tuple[Any, ...])
Item = TypeVar("Item")
Item_co = TypeVar("Item_co", covariant=True)

Word = Annotated[Any, "an int in Python, and an I64 in a kernel"]
Float = Annotated[Any, "a number in Python, and an F64 in a kernel"]
Address = Annotated[Any, "an address or an array in Python, and a Pointer in a kernel"]
Quad = Annotated[tuple[Word, ...], 4]
"""Four words. The annotation of a tuple is its length."""


class Table(Protocol[Item_co]):
    """A sequence in Python, whose length a kernel need not know when it is built.

    Its items are packed after the record, and its own word holds the distance to them.
    """

    def __getitem__(self, index: Any, /) -> Item_co: ...

    def __iter__(self) -> Iterator[Item_co]: ...


class NativeTable(Generic[Item]):
    """Items of one kind side by side in memory, which a kernel indexes at run time."""

    def __init__(self, kind: type[Item], memory: Pointer) -> None:
        self._kind, self.memory = kind, memory.view(I64)

    def __getitem__(self, index: Value) -> Item:
        return read(self._kind, self.memory + index * word_count(self._kind))

    def __setitem__(self, index: Value, record: Any) -> None:
        write(record, self.memory + index * word_count(self._kind))


def pack(record: Sequence[Any]) -> list[int]:
    """The record's words. They point into its arrays, so it must outlive them."""
    words: list[int] = []
    tables: list[tuple[int, Sequence[Any], Any]] = []

    def append(values: Sequence[Any], fields: Iterable[Any]) -> None:
        for value, field in zip(values, fields or itertools.repeat(Word), strict=False):
            if field is Float:
                words.append(as_word(float(value)))
            elif isinstance(value, int):
                words.append(value)
            elif not isinstance(value, (tuple, list)):
                words.append(address_of(value) if isinstance(value, np.ndarray) else value)
            elif getattr(field, "__origin__", None) is Table:
                tables.append((len(words), value, field.__args__[0]))
                words.append(0)
            else:
                append(value, _parts(field if type(value) is tuple else type(value)))

    append(record, _parts(type(record)))
    for place, items, kind in tables:  # Tables within these items join the list as it runs.
        words[place] = len(words) - place
        if kind is Word:
            words += items
        else:
            append(items, itertools.repeat(kind))
    return words


def as_words(record: Sequence[Any]) -> NDArray[np.int64]:
    """`pack`, as an array that can be one of a job's buffers."""
    return np.array(pack(record), np.int64)


def as_word(number: float) -> int:
    """The word that has the bits of a float64, an int64 or a uint64."""
    if isinstance(number, int):
        return ctypes.c_int64(number).value
    return ctypes.c_int64.from_buffer(ctypes.c_double(number)).value


def unpacker(kind: type[Record], **codes: str) -> Callable[[Any], Record]:
    """What reads a record of words and floats from the start of an array.

    `codes` names the `struct` code of any word whose type the kernel's options decide.
    """
    fields = _fields(kind).items()
    layout = "".join(codes.get(name, "d" if field is Float else "q") for name, field in fields)
    unpack = struct.Struct(f"={layout}").unpack_from
    return lambda words: tuple.__new__(kind, unpack(words))


def read(kind: type[Item], memory: Pointer) -> Item:
    """Load a record, inside a kernel. Fields that are not used cost nothing."""
    words, places = memory.view(I64), itertools.count()

    def take(kind: Any) -> Any:
        if kind is Word or kind is Float:
            return words.view(F64 if kind is Float else I64)[next(places)]
        if kind is Address:
            return words.pointer(next(places))
        if typing.get_origin(kind) is Table:
            place = words + next(places)
            return NativeTable(typing.get_args(kind)[0], place + place.load())
        values = tuple(map(take, _parts(kind)))
        return values if typing.get_origin(kind) is Annotated else kind(*values)

    return typing.cast(Item, take(kind))


def write(record: tuple[Any, ...], memory: Pointer | None = None) -> Pointer:
    """Store a record that has no table: by default on the stack, to pass it to another kernel."""
    leaves = list(_leaves(record, type(record)))
    words = memory or stack(I64, len(leaves))
    for place, (leaf, field) in enumerate(leaves):
        if isinstance(leaf, Pointer):
            words.set_pointer(place, leaf)
        else:
            words.view(F64 if field is Float else I64)[place] = leaf
    return words


def field_pointers(kind: type[Record], memory: Pointer) -> dict[str, Pointer]:
    """Where each field of a record of words and floats lies, as an atomic update needs."""
    return {
        name: memory.view(F64 if field is Float else I64) + place
        for place, (name, field) in enumerate(_fields(kind).items())
    }


def in_place(kind: type[Record], memory: Pointer) -> Any:
    """A record of words and floats whose fields are loaded when read and stored when set."""

    def field(pointer: Pointer) -> property:
        return property(lambda _: pointer[0], lambda _, value: pointer.__setitem__(0, value))

    fields = {name: field(pointer) for name, pointer in field_pointers(kind, memory).items()}
    return type(kind.__name__, (), {**fields, "__slots__": ()})()


def word_count(kind: Any) -> int:
    """The words of a record, without the items of its tables."""
    is_one_word = kind in (Word, Float, Address) or typing.get_origin(kind) is Table
    return 1 if is_one_word else sum(map(word_count, _parts(kind)))


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


@functools.cache
def _parts(kind: Any) -> tuple[Any, ...]:
    """The kinds of a record's fields, or of the items of a tuple, in order."""
    if typing.get_origin(kind) is Annotated:
        items, length = typing.get_args(kind)
        return typing.get_args(items)[:1] * length if isinstance(length, int) else ()
    return tuple(_fields(kind).values()) if hasattr(kind, "_fields") else ()


def _leaves(record: tuple[Any, ...], kind: Any) -> Iterator[tuple[Any, Any]]:
    for value, field in zip(record, _parts(kind) or itertools.repeat(Word), strict=False):
        if isinstance(value, tuple):
            yield from _leaves(value, field if type(value) is tuple else type(value))
        else:
            yield value, field
