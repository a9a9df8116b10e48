"""Pickles, read as data. Python's own unpickler is never used, so nothing in a file can run.

The standard library only splits the stream into opcodes. A name in it is looked up in a table that
the caller gives, and never imported. No object from a file is hashed, compared or given attributes.
"""

import pickletools
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, NamedTuple

from narrowcast.errors import Error

_LITERALS = frozenset(
    [
        *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT"),
        *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
        *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
    ]
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class PickledDict(list[tuple[Any, Any]]):
    """A dictionary, as its keys and values in order."""


class Builder(NamedTuple):
    """What stands in for a function that a pickle may name. It gets the tuple of arguments."""

    build: Callable[[tuple[Any, ...]], object]


def _ordered_dict(arguments: tuple[Any, ...]) -> PickledDict:
    """Python 2 passed the items as an argument. They are moved, so that none is copied twice."""
    pairs = PickledDict()
    for items in arguments[:1]:
        pairs += ((key, value) for key, value in items)
        items.clear()
    return pairs


UNUSED = Builder(lambda arguments: None)
"""For plain data that can hold no tensor."""
PLAIN_DATA: Mapping[str, object] = {
    "collections.OrderedDict": Builder(_ordered_dict),
    "collections.Counter": UNUSED,
    "_codecs.encode": UNUSED,
    **{
        f"{module}.{name}": UNUSED
        for module in ("builtins", "__builtin__")
        for name in ("set", "frozenset", "bytes", "bytearray", "complex")
    },
}


class ForeignNameError(Error):
    """A pickle names something that is not in the table."""


def read_pickle(
    stream: IO[bytes], known: Mapping[str, object], persistent: Callable[[Any], object]
) -> Any:
    """Read one pickle. `persistent` gives the object that a persistent id stands for."""
    machine = _PickleMachine(known, persistent)
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.step(opcode.name, argument)
        (result,) = machine.stack
    except Error:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Error(f"its pickle is damaged or cut short ({str(error)[:80]!a}).") from None
    return result


class _PickleMachine:
    def __init__(self, known: Mapping[str, object], persistent: Callable[[Any], object]) -> None:
        self._known, self._persistent = known, persistent
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, object] = {}

    def step(self, opcode: str, argument: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif opcode == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            self._add(list, self._pop(1) if opcode == "APPEND" else self._pop_to_mark())
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
            self._add(PickledDict, zip(items[::2], items[1::2], strict=True))
        elif opcode == "BUILD":  # The attributes of a state dict, which say nothing of its values.
            self.stack.pop()
            self._add(PickledDict, ())
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            made = self._make(opcode, argument)
            self.stack.append(made)

    def _make(self, opcode: str, argument: Any) -> object:
        match opcode:
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case _ if opcode in _TUPLE_SIZES:
                return tuple(self._pop(_TUPLE_SIZES[opcode]))
            case "TUPLE" | "FROZENSET":
                return tuple(self._pop_to_mark())
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return PickledDict()
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "GLOBAL" | "INST":
                named = self._look_up(argument.replace(" ", "."))
                if opcode == "GLOBAL":
                    return named
            case "STACK_GLOBAL":
                return self._look_up(".".join(self._pop(2)))
            case "BINPERSID":
                return self._persistent(self.stack.pop())
            case "REDUCE":
                return call(*self._pop(2))
        raise Error(f"its pickle has the opcode {opcode}, which tensors and plain data do not use.")

    def _look_up(self, name: str) -> object:
        if name not in self._known:
            raise ForeignNameError(
                f"its pickle names {name[:200]!r}, which is neither a dense tensor nor plain data. "
                "Nothing in it was run."
            )
        return self._known[name]

    def _add(self, kind: type[list[Any]], items: Iterable[Any]) -> None:
        if type(self.stack[-1]) is not kind:
            raise TypeError("items are added to what cannot hold them")
        self.stack[-1].extend(items)

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items


def call(function: object, arguments: object) -> object:
    if not isinstance(function, Builder) or type(arguments) is not tuple:
        raise TypeError("it calls what is no function")
    return function.build(arguments)
