"""The shortcut for a repeated transfer, and the buffers that shortcuts pass to their jobs."""

from collections.abc import Callable
from typing import Any

from narrowcast.elementwise.transfer import STREAMED_BYTES, Extras, plan_transfer
from narrowcast.elementwise.transfer_kernel import Rules
from narrowcast.jit.launcher import address_of
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.outputs import allocator
from narrowcast.tensor.pytorch import is_torch, mark_written
from narrowcast.tensor.shortcuts import Shortcut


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
