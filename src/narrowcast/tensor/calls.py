"""Prepared calls: the one path from a public function to its kernels.

Checking options and planning take 20 µs or more, and casting 256 values 0.02. So an operation is
written as a function that sees only its arrays' forms and its options, and returns a prepared
call. Every call, the first included, then takes the same three steps:

    signature, x = admit(x)              # The checks that depend on this very array.
    call = prepare(signature, *options)  # All other checks, and the plan. `prepared` keeps it.
    return call(x)
"""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy import ndarray  # Looking it up in `np` is 2% of a small cast.

from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.jit.settings import CACHED_PLANS, on_change
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.tensor import pytorch
from narrowcast.tensor.block_tensor import BlockTensor
from narrowcast.tensor.inputs import as_operand, is_untyped
from narrowcast.tensor.tensor import Tensor

Call = TypeVar("Call", bound=Callable[..., Any])

# A larger array among the options takes longer to key than to check afresh.
_LARGEST_KEYED_BYTES = 16 * 1024
_WRITTEN, _FROM_TORCH = "written", "from torch"


class Argument(NamedTuple):
    """What an operation knows of an array while it prepares a call."""

    form: Form
    library: Literal["numpy", "torch", "narrowcast"]
    buffers: Callable[[Any], Sequence[Any]]
    """From an admitted array, what a job takes for each of `form.parts`."""
    gives_torch: bool = False
    """Whether it is PyTorch's or a `Tensor` made from that, so that results are PyTorch's."""


def admit(
    x: Any, name: str = "x", allows_grad: bool = False, takes_blocks: bool = False
) -> tuple[Hashable, Any]:
    """The signature of any array, and the array as a plain NumPy, PyTorch or narrowcast one.

    A tensor of a block type is decoded, unless the operation `takes_blocks` that lie in rows.
    """
    if type(x) is ndarray:
        return (x.dtype, x.shape, x.strides), x
    if type(x) is not Tensor:
        if admit_tensor := pytorch.admitters[type(x)]:
            return admit_tensor(x, name, allows_grad, False)
        if takes_blocks and type(x) is BlockTensor and not x.is_transposed:
            return signature_of(x, x.blocks.form), x
        plain = Tensor(as_operand(x, name))
        return signature_of(x, plain.operand.form), plain
    return (_FROM_TORCH, x.operand.form) if x.gives_torch else x.operand.form, x


def signature_of(x: object, form: Form) -> Hashable:
    """For an array that is admitted as a `Tensor` of this form."""
    return (_FROM_TORCH, form) if isinstance(x, Tensor) and x.gives_torch else form


def admit_output(out: Any, name: str = "out") -> tuple[Hashable, Any]:
    """As `admit`, for an array that is about to be written."""
    if type(out) is ndarray and out.flags.writeable:
        return (_WRITTEN, (out.dtype, out.shape, out.strides)), out
    if admit_tensor := pytorch.admitters[type(out)]:
        signature, plain = admit_tensor(out, name, False, True)
        if plain is out:
            return (_WRITTEN, signature), out
    # What NumPy can only ask for values, such as a Dask array, hands over a copy of them.
    is_shared = isinstance(out, ndarray | Tensor) or hasattr(out, "__dlpack__")
    if is_untyped(out) or (hasattr(out, "__array__") and not is_shared):
        kind = type(out).__name__
        raise Error(f"{name} must be an array in memory to write into, but is a {kind}.")
    destination = as_operand(out, name)
    destination.check_writable(name)
    return destination.form, Tensor(destination)


def prepared(*arrays: str) -> Callable[[Callable[..., Call]], Callable[..., Call]]:
    """Keep the calls that an operation prepares, until the target or the thread count changes.

    The operation's first parameters are the named `arrays`. Callers pass a signature or None for
    each, and the operation gets an `Argument` or None. The rest are options, which count as the
    same only if their types are too: 1 is neither 1.0 nor True, and 0.0 is not -0.0.
    """

    def decorate(prepare: Callable[..., Call]) -> Callable[..., Call]:
        cache = _Cache()
        lookup, count = cache.get, len(arrays)

        def find(*given: Any) -> Call:
            # Python's equality finds a candidate quickly, and its `lookalikes` are then checked.
            try:
                call, lookalikes = lookup(given, _MISSING)
            except TypeError:
                try:
                    call, lookalikes = lookup(cache.hashable(given), _MISSING)
                except TypeError:
                    return find_exactly(given)
            for position, first in lookalikes:
                if given[position] is not first and not _is_alike(given[position], first):
                    return find_exactly(given)
            return call or find_exactly(given)

        def find_exactly(given: tuple[Any, ...]) -> Call:
            keys = [each if type(each) in _OWN_KEYS else _exact_key(each) for each in given[count:]]
            exact = given[:count], *keys
            call: Call = lookup(exact, _MISSING)[0]
            if call is None:
                call = prepare(*map(_describe, given, arrays), *given[count:])
                if _UNKEYED not in keys and not hasattr(call, "is_single_use"):
                    cache.keep(call, exact, given, count)
            return call

        return find

    return decorate


def single_use(call: Call) -> Call:
    """Mark a prepared call that must not be kept, as one that holds much memory."""
    vars(call)["is_single_use"] = True
    return call


class _Cache(dict[Hashable, tuple[Any, Sequence[tuple[int, object]]]]):
    """Each call, with those of its options that a value of another type could be equal to."""

    def __init__(self) -> None:
        _caches[id(self)] = self
        self._containers: frozenset[int] = frozenset()
        """The positions at which an option has been a list or an array."""

    def hashable(self, given: tuple[Any, ...]) -> Hashable:
        key = [*given, _WITH_CONTAINERS]
        for position in self._containers:
            key[position] = _exact_key(key[position])
        return tuple(key)

    def keep(self, call: object, exact: Hashable, given: tuple[Any, ...], count: int) -> None:
        containers = {at for at in range(count, len(given)) if not _is_hashable(given[at])}
        if len(self) >= 2 * CACHED_PLANS:
            self.clear()
        self._containers |= containers
        self[exact] = call, ()
        lookalikes = [
            (position, option)
            for position, option in enumerate(given[count:], count)
            if position not in containers and _has_lookalikes(type(option))
        ]
        self[self.hashable(given) if containers else given] = call, lookalikes


_MISSING: tuple[Any, tuple[()]] = None, ()
_UNKEYED, _WITH_CONTAINERS = object(), object()
_BY_IDENTITY: object = object.__eq__
_TYPE_CLASSES = type, np.dtype, DType
_OWN_KEYS = {type(None), str, int}
# A layer has a cache of its own, which must go when the layer does.
_caches: weakref.WeakValueDictionary[int, _Cache] = weakref.WeakValueDictionary()


def _forget_calls() -> None:
    for cache in list(_caches.values()):
        cache.clear()


on_change(_forget_calls)


def _is_hashable(option: object) -> bool:
    try:
        hash(option)
    except TypeError:
        return False
    return True


def _has_lookalikes(kind: type) -> bool:
    return not (kind is str or kind.__eq__ == _BY_IDENTITY or hasattr(kind, "identity"))


def _is_alike(option: Any, other: Any) -> bool:
    """Whether two options that are equal also have the same types, and zeros of the same sign."""
    if type(option) is not type(other):
        return False
    if isinstance(option, tuple):
        for each in option + other:
            if type(each) is not int:
                return all(map(_is_alike, option, other))
        return True
    return type(option) is int or bool(option) or repr(option) == repr(other)


def _exact_key(option: Any) -> object:
    """An option by type and value. Our own immutable objects have an `identity` for this."""
    kind = type(option)
    if kind is ndarray:
        is_keyed = option.nbytes <= _LARGEST_KEYED_BYTES and not (dtype := option.dtype).hasobject
        return (kind, dtype, option.shape, option.tobytes()) if is_keyed else _UNKEYED
    if kind in _OWN_KEYS:
        return option
    if kind is list or isinstance(option, tuple):
        for each in option:
            if type(each) is not int:
                keys = list(map(_exact_key, option))
                return _UNKEYED if _UNKEYED in keys else (kind, *keys)
        return kind, *option
    if kind is float:
        return kind, option or repr(option)
    if isinstance(option, np.generic):
        return _UNKEYED if option.dtype.hasobject else (kind, option.dtype, option.tobytes())
    if isinstance(option, bool | bytes) or is_number_type(option):
        return kind, option
    return (kind, option.identity) if hasattr(kind, "identity") else _UNKEYED


def is_number_type(option: object) -> bool:
    """Whether it is one of the immutable objects that libraries have for their types."""
    return isinstance(option, _TYPE_CLASSES) or pytorch.is_dtype(option)


def _describe(signature: Any, name: str) -> Argument | None:
    if signature is None:
        return None
    if isinstance(signature, Form):
        return _describe_tensor(signature)
    if signature[0] is _FROM_TORCH:
        return _describe_tensor(signature[1])._replace(gives_torch=True)
    is_written = signature[0] is _WRITTEN
    dtype, shape, strides = signature[1] if is_written else signature
    if isinstance(dtype, np.dtype):
        form = as_operand(np.empty(0, dtype), name).form
        form = form._replace(shape=shape, strides=tuple(8 * stride for stride in strides))
        argument = Argument(form, "numpy", lambda array: (array,))
    else:
        form = pytorch.torch_form(dtype, shape, strides, name)
        argument = Argument(form, "torch", pytorch.buffer_reader(form, name, is_written), True)
    if is_written:
        Operand(form, 0, None).check_writable(name)
    return argument


def _describe_tensor(form: Form) -> Argument:
    path = "blocks.addresses" if form.dtype.is_block else "operand.addresses"
    return Argument(form, "narrowcast", operator.attrgetter(path))
