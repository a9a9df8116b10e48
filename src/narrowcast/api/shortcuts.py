"""The shortcut for a repeated transfer, and the buffers that shortcuts pass to their jobs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast.codec.philox import Seed, seed_key
from narrowcast.jit.launcher import address_of
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.outputs import allocator
from narrowcast.tensor.pytorch import is_torch, mark_written
from narrowcast.tensor.shortcuts import Shortcut
from narrowcast.walk.space import Access
from narrowcast.walk.transfer import SideInputs, is_streamed, plan_transfer
from narrowcast.walk.transfer_kernel import Rules


def transfer_shortcut(
    x: Any, result: Any, out: Any, rules: Rules, side_inputs: SideInputs
) -> Shortcut[Any] | None:
    """A way to repeat the transfer from `x` to `result`, which is `out` or was new.

    It takes `x`, `out`, and the caller's bias, scale and seed.
    """
    source, destination = as_operand(x), as_operand(result)
    inputs = {"source": source} | side_inputs.by_name()
    may_overlap = out is not None and any(each.shape for each in side_inputs if each)
    if isinstance(result, Tensor) or may_overlap or is_streamed(destination.form):
        return None
    index = Access.of_index(destination.shape, destination.shape, 0) if side_inputs.key else None
    forms = tuple((name, each.form) for name, each in inputs.items())
    run = plan_transfer(forms, destination.form, rules, index, False).run
    read, write, read_extras = buffers_of(x), buffers_of(result), _buffers_of_extras(side_inputs)
    allocate, origin = allocator(x, destination.form), 0

    def between_ndarrays(x: Any, out: None, options: object) -> Any:
        result = allocate()
        return None if run(x, result) else result

    def between_tensors(x: Any, out: None, options: object) -> Any:
        result = allocate()
        return None if run(x.data_ptr(), result.data_ptr()) else result

    def into_new(x: Any, out: None, options: Any) -> Any:
        result = allocate()
        return None if run(*read(x), *read_extras(options), *write(result), origin) else result

    (low, high), (out_low, out_high) = source.form.extent(), destination.form.extent()
    is_tensor = is_torch(out)

    def into_out(x: Any, out: Any, options: Any) -> Any:
        sources, (place,) = read(x), write(out)
        if low - out_high < _address(place) - _address(sources[0]) < high - out_low:
            return None
        if is_tensor:
            mark_written(out)
        elif not out.flags.writeable:
            return None
        return None if run(*sources, *read_extras(options), place, origin) else out

    if out is not None:
        return into_out
    if any(side_inputs) or isinstance(x, Tensor):
        return into_new
    return between_tensors if is_torch(x) else between_ndarrays


def _buffers_of_extras(side_inputs: SideInputs) -> Callable[[Any], list[Any]]:
    """A factor is a NumPy array, or a number that is `is_moderate`."""
    stand_in = [side_inputs.nan.to_numpy()] if side_inputs.nan else []
    if not (side_inputs.bias or side_inputs.scale or side_inputs.key):
        return lambda options: stand_in
    is_noisy = side_inputs.key is not None

    def gather(options: tuple[Any, Any, Seed]) -> list[Any]:
        *factors, seed = options
        buffers = [
            each if type(each) is np.ndarray and each.ndim else np.array(each, np.float64)
            for each in factors
            if each is not None
        ]
        return buffers + stand_in + ([np.array(seed_key(seed), np.uint64)] if is_noisy else [])

    return gather


def buffers_of(x: Any) -> Callable[[Any], Any]:
    """What gives a job's buffers for any array of the kind of `x`."""
    if isinstance(x, Tensor):
        return lambda tensor: tensor.operand.addresses
    return (lambda tensor: (tensor.data_ptr(),)) if is_torch(x) else (lambda array: (array,))


def _address(buffer: Any) -> int:
    return buffer if isinstance(buffer, int) else address_of(buffer)
