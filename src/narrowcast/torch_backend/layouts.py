"""Keeping channels last between convolutions, where no other code can tell.

A value may leave eager's layout only if all its users are plain. Any other user might take a view
of it, write to it or return it, so then it gets eager's strides before anything sees it.
"""

from typing import Any

from torch.fx import Graph, Node

from narrowcast.layout import Shape, dense_strides
from narrowcast.torch_backend.nodes import channels_last, eager_order, is_plain, reads_a_number


def choose_layouts(graph: Graph) -> None:
    plain = {node for node in graph.nodes if is_plain(node)}
    reordered: set[Node] = set()
    for node in [node for node in graph.nodes if node in plain]:
        order = eager_order(node)
        assert order is not None
        is_hidden = all(user in plain or reads_a_number(user) for user in node.users)
        if layer := node.meta.get("layer"):
            has_residual = node.args[1] is not None
            if not (layer.window and (is_hidden or has_residual)):
                continue
            node.update_arg(2, channels_last(len(order)))
        elif reordered.isdisjoint(node.all_input_nodes):
            continue
        if is_hidden:
            reordered.add(node)
        else:
            _restore(node, order)


def in_order(tensor: Any, order: Shape) -> Any:
    """The tensor, or a copy, with exactly the strides of a dense one whose axes lie in `order`."""
    strides = dense_strides(tensor.shape, order)
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _restore(node: Node, order: Shape) -> None:
    with node.graph.inserting_after(node):
        restored = node.graph.call_function(in_order, (node, order))
    node.replace_all_uses_with(restored, lambda user: user is not restored)
