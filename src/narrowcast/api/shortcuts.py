"""Repeated calls on arrays of one type, shape and strides go straight to their kernel.

Checking arguments and finding a plan takes some 20 µs, and casting 256 values 0.02. So a call
that has been checked leaves a shortcut, keyed on everything that the checks looked at.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np

from narrowcast.elementwise.transfer import STREAMED_BYTES, Extras, plan_transfer
from narrowcast.elementwise.transfer_kernel import Rules
from narrowcast.jit.launcher import address_of
from narrowcast.jit.settings import CACHED_PLANS, on_change
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.outputs import allocator
from narrowcast.tensor.pytorch import is_torch, mark_written, torch_signature

Result = TypeVar("Result")
Shortcut = Callable[[Any, Any], Result | None]
"""Takes the call's arrays. Returns its result, or None to send it the long way after all."""

_NUMBERS = {int, float, type(None)}


class Shortcuts(Generic[Result]):
    def __init__(self) -> None:
        self._known: dict[Hashable, Shortcut[Result] | None] = {}
        on_change(self._known.clear)

    def find(self, key: Hashable) -> Shortcut[Result] | None:
        try:
            return self._known.get(key)
        except TypeError:  # An unhashable option, which the long way refuses by name.
            return None

    def offer(self, key: tuple[Hashable, ...], make: Callable[[], Shortcut[Result] | None]) -> None:
        """Keep a shortcut, unless a part of `key` is None: something that cannot be keyed."""
        if not any(part is None for part in key) and key not in self._known:
            if len(self._known) >= CACHED_PLANS:
                self._known.clear()
            self._known[key] = make()


def signature(x: Any) -> Hashable:
    """All that a plan takes from an array, or None if that is not quick to find."""
    if type(x) is np.ndarray:
        return x.dtype, x.shape, x.strides
    return (x.operand.form,) if type(x) is Tensor else torch_signature(x)


def spell(*options: object) -> Hashable:
    """Plain numbers as text, which tells 0.0 from -0.0. None for arrays, which can change."""
    return repr(options) if _NUMBERS.issuperset(map(type, options)) else None


def transfer_shortcut(
    x: Any, result: Any, out: Any, rules: Rules, extras: Extras
) -> Shortcut[Any] | None:
    """A way to repeat the transfer from `x` to `result`, which is `out` or was new."""
    source, target = as_operand(x), as_operand(result)
    if isinstance(result, Tensor) or target.dtype.nbytes(target.form.size) >= STREAMED_BYTES:
        return None
    inputs = {"source": source} | extras.by_name()
    run = plan_transfer(
        tuple((name, each.form) for name, each in inputs.items()), target.form, rules
    ).run
    read, write = buffers_of(x), buffers_of(result)
    constants = [each.to_numpy() for each in extras if each]
    allocate = allocator(x, target.form)

    def between_ndarrays(x: Any, _: None) -> Any:
        result = allocate()
        return None if run(x, result) else result

    def between_tensors(x: Any, _: None) -> Any:
        result = allocate()
        return None if run(x.data_ptr(), result.data_ptr()) else result

    def into_new(x: Any, _: None) -> Any:
        result = allocate()
        return None if run(*read(x), *constants, *write(result)) else result

    (low, high), (out_low, out_high) = source.form.extent(), target.form.extent()

    def into_out(x: Any, out: Any) -> Any:
        sources, (place,) = read(x), write(out)
        if low - out_high < _address(place) - _address(sources[0]) < high - out_low:
            return None
        if is_torch(out):
            mark_written(out)
        elif not out.flags.writeable:
            return None
        return None if run(*sources, *constants, place) else out

    if out is not None:
        return into_out
    if constants or isinstance(x, Tensor):
        return into_new
    return between_tensors if is_torch(x) else between_ndarrays


def buffers_of(x: Any) -> Callable[[Any], Any]:
    """What gives a job's buffers for any array of the kind of `x`."""
    if isinstance(x, Tensor):
        return lambda tensor: tensor.operand.addresses
    return (lambda tensor: (tensor.data_ptr(),)) if is_torch(x) else (lambda array: (array,))


def _address(buffer: Any) -> int:
    return buffer if isinstance(buffer, int) else address_of(buffer)
