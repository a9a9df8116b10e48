"""What the pickle of a PyTorch file holds: views of storages, among nested plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from narrowcast.dtypes import DTYPES, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import MAX_RANK, UNNAMED, checked_shape
from narrowcast.files.formats import pickles
from narrowcast.files.formats.pickles import UNUSED, Builder, PickledDict
from narrowcast.layout import Shape

_LONGEST_NAME = 1024
# A pickle may refer to one container many times, even from within it. An entry takes a byte or
# more, so this leaves room for a state dict that is stored under several names.
_ENTRIES_PER_BYTE = 2
_FOREIGN_BYTES = {"complex32": 4, "complex64": 8, "complex128": 16, "float4_e2m1fn_x2": 1}
_STORAGES = {
    **{"Double": "float64", "Float": "float32", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    **{"Bool": "bool", "ComplexFloat": "complex64", "ComplexDouble": "complex128"},
}


@dataclass(frozen=True)
class TorchType:
    name: str

    @property
    def dtype(self) -> DType | None:
        return None if self.name in _FOREIGN_BYTES else DTYPES[self.name]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize if self.dtype else _FOREIGN_BYTES[self.name]


@dataclass(frozen=True)
class TorchStorage:
    key: str
    type: TorchType
    size: int


@dataclass(frozen=True)
class TorchView:
    """A tensor. Its offset and strides count elements."""

    storage: TorchStorage
    type: TorchType
    offset: int
    shape: Shape
    strides: Shape
    is_lazy: bool
    """Whether PyTorch negates or conjugates the stored values when it uses them."""


@dataclass(frozen=True)
class TorchContents:
    views: dict[str, TorchView]
    plain: list[str]
    """The names of all else."""
    storages: dict[str, TorchStorage]


def read_contents(stream: IO[bytes]) -> TorchContents:
    contents, start = TorchContents({}, [], {}), stream.tell()

    def storage(identity: object) -> TorchStorage:
        match identity:
            case ("storage", TorchType() as kind, str(key), _, int(size), *rest) if (
                0 <= size < 2** 63 and rest in ([], [None])
            ):
                contents.storages.setdefault(key, found := TorchStorage(key, kind, size))
                return found
        raise Error("its pickle refers to something that is not a whole storage.")

    try:
        root = pickles.read_pickle(stream, _KNOWN, storage)
    except pickles.ForeignNameError as error:
        raise Error(
            f"{error}\nIf you trust the file, load it in PyTorch and save only its state_dict()."
        ) from None
    for name, leaf in _leaves(root, _ENTRIES_PER_BYTE * (stream.tell() - start)):
        if not isinstance(leaf, TorchView):
            contents.plain.append(name)
        elif contents.views.setdefault(name, leaf) != leaf:
            raise Error(f"two of its tensors would both be named {name!r}.")
    return contents


def _leaves(root: object, most_entries: int) -> Iterator[tuple[str, object]]:
    """Each tensor, and each piece of plain data, under the keys that lead to it."""
    pending: list[tuple[str, Any]] = [("", root)]
    while pending:
        name, value = pending.pop()
        is_container = isinstance(value, list | tuple)
        most_entries -= len(value) if is_container else 0
        if most_entries < 0 or len(name) > _LONGEST_NAME:
            raise Error(
                "its dictionaries and lists hold themselves, repeat too often, or give a name of "
                f"over {_LONGEST_NAME:,} characters."
            )
        entries = (
            (value if type(value) is PickledDict else [*enumerate(value)]) if is_container else []
        )
        if any(isinstance(each, list | tuple | TorchView) for _, each in entries):
            children = [
                (f"{name}{'.' * bool(name)}{_spelled(key, place)}", each)
                for place, (key, each) in enumerate(entries)
            ]
            pending += reversed(children)
        elif entries or not is_container:
            yield name or UNNAMED, value


def _spelled(key: object, place: int) -> str:
    if isinstance(key, str):
        return key[: _LONGEST_NAME + 1]
    return str(key if isinstance(key, int) and key.bit_length() <= 64 else place)


def _view(arguments: tuple[Any, ...], kind: object, flags: tuple[Any, ...]) -> TorchView:
    match arguments[:4]:
        case TorchStorage() as storage, offset, tuple(shape), tuple(strides) if (
            len(shape) == len(strides) <= MAX_RANK
            and all(type(n) is int and 0 <= n < 2**63 for n in (offset, *shape, *strides))
            and isinstance(kind := kind or storage.type, TorchType)
        ):
            return TorchView(storage, kind, offset, checked_shape(shape), strides, any(flags))
    raise Error(
        f"a tensor must have a storage, an offset, and up to {MAX_RANK} sizes with their strides."
    )


_FIRST_ARGUMENT = Builder(lambda given: given[0])
_KNOWN = {
    **pickles.PLAIN_DATA,
    "torch._utils._rebuild_tensor": Builder(lambda given: _view(given, None, ())),
    "torch._utils._rebuild_tensor_v2": Builder(lambda given: _view(given, None, given[6:7])),
    "torch._utils._rebuild_tensor_v3": Builder(lambda given: _view(given, given[6], given[7:8])),
    "torch._utils._rebuild_parameter": _FIRST_ARGUMENT,
    "torch._utils._rebuild_parameter_with_state": _FIRST_ARGUMENT,
    # A tensor that was given attributes. A subclass is refused, since its name is not here.
    "torch._tensor._rebuild_from_type_v2": Builder(lambda given: _inner_tensor(*given[:3])),
    "torch.Tensor": None,
    "torch.Size": _FIRST_ARGUMENT,
    "torch.device": UNUSED,
    "torch.storage.UntypedStorage": TorchType("uint8"),
    **{
        f"{module}.{title}Storage": TorchType(name)
        for module in ("torch", "torch.cuda")
        for title, name in _STORAGES.items()
    },
    **{f"torch.{name}": TorchType(name) for name in _FOREIGN_BYTES},
    **{
        f"torch.{each.name}": TorchType(each.name) for each in DTYPES.values() if not each.is_packed
    },
}


def _inner_tensor(function: object, _: object, arguments: object) -> object:
    if function is _KNOWN["torch._tensor._rebuild_from_type_v2"]:
        raise TypeError("a tensor is made from itself")
    return pickles.call(function, arguments)
