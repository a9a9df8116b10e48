"""The function that `torch.compile` calls with each graph."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule

from narrowcast.errors import Error
from narrowcast.jit.openmp import BorrowedTeam
from narrowcast.torch_backend.fusion import fuse_layers
from narrowcast.torch_backend.layouts import choose_layouts
from narrowcast.torch_backend.nodes import outdates_examples


def compile_graph(
    module: GraphModule, example_inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """Run the graph's float32 convolutions and linear layers, where they need no gradient."""
    if settings:
        raise Error(f"The narrowcast backend has no settings. Leave out {' and '.join(settings)}.")
    eager: Callable[..., Any] = module.forward
    graph = copy.deepcopy(module.graph)
    if any(map(outdates_examples, graph.nodes)) or not fuse_layers(graph):
        return eager
    choose_layouts(graph)
    fused, team = GraphModule(module, graph).forward, BorrowedTeam(torch._C.__file__)

    def forward(*inputs: Any) -> Any:
        if forward_ad._current_level >= 0:  # Inputs may carry tangents, which Dynamo does not see.
            return eager(*inputs)
        with team:
            return fused(*inputs)

    return forward
