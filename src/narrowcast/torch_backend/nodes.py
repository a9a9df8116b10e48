"""What is known of a node of Dynamo's graph. Any node that is not recognised may do anything."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.nn import functional

from narrowcast.layout import Shape, dense_strides

Result = TypeVar("Result")

CONVOLUTIONS = {torch.conv1d, torch.conv2d, torch.conv3d}
ADDITIONS = {operator.add, operator.iadd, torch.add, "add", "add_"}

_RELUS = {functional.relu, torch.relu, torch.relu_, "relu", "relu_"}
_CLAMPS = {torch.clamp, torch.clamp_, "clamp", "clamp_"}
_IN_PLACE = {
    *(operator.iadd, operator.imul, torch.relu_, torch.clamp_),
    *("add_", "mul_", "relu_", "clamp_", "sigmoid_"),
}
# For each function that has an `inplace` argument, its position.
_IN_PLACE_ON_REQUEST: dict[Any, int] = {
    **dict.fromkeys((functional.relu, functional.relu6, functional.silu, functional.mish), 1),
    **dict.fromkeys((functional.hardswish, functional.hardsigmoid), 1),
    **dict.fromkeys((functional.leaky_relu, functional.elu), 2),
    functional.hardtanh: 3,
}
# Their values do not depend on their arguments' strides. Unless in place, they make a new tensor.
_PLAIN = {
    *CONVOLUTIONS, *ADDITIONS, *_RELUS, *_CLAMPS, *_IN_PLACE, *_IN_PLACE_ON_REQUEST,
    operator.sub, operator.mul, operator.truediv, torch.mul, torch.cat, torch.mean, torch.sigmoid,
    torch.tanh, "mul", "mean", "sigmoid", "tanh", functional.linear, functional.gelu,
    functional.pad, functional.interpolate, functional.group_norm, functional.max_pool2d,
    functional.avg_pool2d, functional.adaptive_avg_pool2d, functional.max_pool3d,
}  # fmt: skip


def called(node: Node) -> Any:
    """The function, or the name of the method."""
    return node.target if node.op in ("call_function", "call_method") else None


def bind(node: Node, signature: Callable[..., Result]) -> Result | None:
    """Give the node's arguments to `signature`. None if it has one that `signature` lacks."""
    try:
        return signature(*node.args, **node.kwargs)
    except TypeError:
        return None


def example(node: Any) -> Any:
    """Dynamo's stand-in for a value, if that is a plain float32 tensor on the CPU."""
    value: Any = node.meta.get("example_value") if isinstance(node, Node) else None
    if not isinstance(value, FakeTensor) or value.layout != torch.strided or value.is_nested:
        return None
    is_plain = value.dtype == torch.float32 and value.device.type == "cpu"
    return value if is_plain and 0 not in _hints(value.shape) else None


def eager_order(node: Node) -> Shape | None:
    """The order in memory of a result's axes, if it is dense and needs no gradient."""
    if (value := example(node)) is None or value.requires_grad:
        return None
    shape, strides = _hints(value.shape), _hints(value.stride())
    if None in shape:
        return None
    orders = tuple(range(value.ndim)), channels_last(value.ndim)
    return next((order for order in orders if dense_strides(shape, order) == strides), None)


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def is_stored(node: Any) -> bool:
    """Whether it is a parameter or the like: the graph does not compute it, or vary its shape."""
    if (value := example(node)) is None or node.op not in ("placeholder", "get_attr"):
        return False
    return all(type(size) is int for size in (*value.shape, *value.stride()))


def is_plain(node: Node) -> bool:
    """Whether it takes any strides, writes nothing that another node sees, and aliases nothing."""
    is_known = called(node) in _PLAIN or "layer" in node.meta or batch_norm(node) is not None
    if not is_known or "out" in node.kwargs or eager_order(node) is None:
        return False
    if not _is_in_place(node):
        return True
    written = node.args[0] if node.args else None
    return isinstance(written, Node) and len(written.users) == 1 and is_plain(written)


def reads_a_number(node: Node) -> bool:
    return called(node) in ("size", "item")


def outdates_examples(node: Node) -> bool:
    """Whether it changes a tensor's shape or strides in place, or gives it a tangent."""
    name = getattr(called(node), "__name__", str(called(node)))
    if name == "_enter_dual_level":
        return True
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = [getattr(packet, each) for each in getattr(packet, "overloads", list)()]
    return any(torch.Tag.inplace_view in each.tags for each in overloads)


def batch_norm(node: Node) -> tuple[tuple[Any, ...], Any] | None:
    """The mean, variance, weight and bias, and epsilon, of one that uses running statistics."""

    def signature(
        input: Any, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
        training: Any = False, momentum: Any = 0.1, eps: Any = 1e-5,
    ) -> Any:  # fmt: skip
        is_fixed = training is False and _is_number(eps)
        return ((running_mean, running_var, weight, bias), eps) if is_fixed else None

    return bind(node, signature) if called(node) is functional.batch_norm else None


def activation(node: Node) -> tuple[Any, Any] | None:
    """The ends of the clamp that it is."""
    if called(node) in _RELUS:
        return 0, math.inf
    if called(node) is functional.relu6:
        return 0, 6
    if called(node) is functional.hardtanh:
        ends = bind(node, lambda input, min_val=-1, max_val=1, inplace=0: (min_val, max_val))
        return ends if ends and all(map(_is_number, ends)) else None
    if called(node) in _CLAMPS:  # Its ends may cross, so they must be known now.
        ends = bind(node, lambda input, min=-math.inf, max=math.inf: (min, max))
        if ends and all(isinstance(end, int | float) for end in ends) and ends[0] < ends[1]:
            return ends
    return None


def _is_number(argument: Any) -> bool:
    """With `dynamic=True`, even a module's own floats are inputs of the graph."""
    value = argument.meta.get("example_value") if isinstance(argument, Node) else argument
    return isinstance(value, int | float | torch.SymFloat)


def _is_in_place(node: Node) -> bool:
    if (position := _IN_PLACE_ON_REQUEST.get(called(node))) is None:
        return called(node) in _IN_PLACE
    return bool(node.kwargs.get("inplace") or any(node.args[position:]))


def _hints(sizes: Any) -> tuple[Any, ...]:
    """Dynamic sizes as they were in the traced call. Comparing them as they are would fix them."""
    return tuple(size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes)
