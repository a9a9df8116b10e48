"""Replacing a layer, with any batch norm, residual and activation after it, by one node."""

from typing import Any

from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

from narrowcast.convolution.floats import is_too_long_for_float32
from narrowcast.convolution.geometry import Window
from narrowcast.errors import Error
from narrowcast.torch_backend import nodes
from narrowcast.torch_backend.layers import FusedLayer, layer_function
from narrowcast.torch_backend.nodes import called, example, is_plain, is_stored


def fuse_layers(graph: Graph) -> int:
    """Return how many there are. `layer_function` says what a new node takes."""
    count = 0
    for node in list(graph.nodes):
        if chain := _start_chain(node):
            chain.take_batch_norm()
            chain.take_residual()
            chain.take_activation()
            chain.replace()
            count += 1
    return count


class _Chain:
    """A layer, and the nodes after it that it has taken in. Each is used only by the next."""

    def __init__(self, node: Node, x: Node, stored: list[Node | None], layer: FusedLayer) -> None:
        self._nodes, self._x, self._stored, self._layer = [node], x, stored, layer
        self._residual: Node | None = None
        self._computed: dict[str, Any] = {}

    def take_batch_norm(self) -> None:
        if not (user := self._next()) or not (found := nodes.batch_norm(user)):
            return
        tensors, epsilon = found
        shape = self._layer.weight_shape[:1]
        is_by_filter = self._layer.window or example(user).ndim == 2
        if is_by_filter and all(_is_optional(each, shape) for each in tensors):
            self._stored += tensors
            self._take(user, epsilon=epsilon)

    def take_residual(self) -> None:
        user, last, window = self._next(), self._nodes[-1], self._layer.window
        if not user or called(user) not in nodes.ADDITIONS or user.kwargs:
            return
        others = [each for each in user.args if each is not last]
        if len(others) != 1 or example(others[0]) is None:
            return
        shapes = (tuple(example(each).shape) for each in (last, others[0]))
        if (
            window
            and not is_too_long_for_float32(window)
            and statically_known_true(sym_eq(*shapes))
        ):
            self._residual = others[0]
            self._take(user)

    def take_activation(self) -> None:
        if (user := self._next()) and (limits := nodes.activation(user)):
            self._take(user, activation=limits)

    def replace(self) -> None:
        last = self._nodes[-1]
        arguments = self._x, self._residual, nodes.eager_order(last), self._computed, *self._stored
        with last.graph.inserting_after(last):
            fused = last.graph.call_function(layer_function(self._layer), arguments)
        fused.meta = {**last.meta, "layer": self._layer}
        last.replace_all_uses_with(fused)
        for node in reversed(self._nodes):
            node.graph.erase_node(node)

    def _take(self, node: Node, **changes: Any) -> None:
        self._nodes.append(node)
        inputs: list[Node] = []
        map_arg(changes, inputs.append)
        if inputs:
            self._computed |= changes
        else:
            self._layer = self._layer._replace(**changes)

    def _next(self) -> Node | None:
        """The one user, if the layer can wait until then: nothing between may change its inputs."""
        node = self._nodes[-1]
        if len(node.users) != 1:
            return None
        (user,) = node.users
        while node is not user:
            node = node.next
            is_read = node.op in ("placeholder", "get_attr") or nodes.reads_a_number(node)
            if not (is_read or is_plain(node)):
                return None
        return user if is_plain(user) else None


def _start_chain(node: Node) -> _Chain | None:
    is_convolution = called(node) in nodes.CONVOLUTIONS
    if not (is_convolution or called(node) is functional.linear) or not is_plain(node):
        return None
    if not (arguments := nodes.bind(node, _layer_arguments)):
        return None
    x, weight, bias, options = arguments
    if example(x) is None or not is_stored(weight):
        return None
    shape, window = tuple(example(weight).shape), None
    if not _is_optional(bias, shape[:1]):
        return None
    if is_convolution:
        if example(x).ndim != len(shape) or not (window := _window(shape, options)):
            return None
    elif len(shape) != 2 or nodes.eager_order(node) != tuple(range(example(node).ndim)):
        return None
    return _Chain(node, x, [weight, bias], FusedLayer(shape, example(weight).stride(), window))


def _layer_arguments(
    input: Any, weight: Any, bias: Any = None,
    stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1,
) -> tuple[Any, Any, Any, tuple[Any, ...]]:  # fmt: skip
    return input, weight, bias, (stride, padding, dilation, groups)


def _window(shape: tuple[int, ...], options: tuple[Any, ...]) -> Window | None:
    try:
        return Window.of(shape, *options)
    except Error:  # An option is computed in the graph, or is in a form that only PyTorch takes.
        return None


def _is_optional(node: Node | None, shape: tuple[int, ...]) -> bool:
    """Whether it is absent, or a stored tensor of that shape."""
    return node is None or (is_stored(node) and example(node).shape == shape)
