"""The nodes that replace layers, and the prepared weights that they keep.

Dynamo passes parameters in as arguments, and runs one graph for all models of a class. So prepared
weights are found by the memory that they were made from, and live for as long as it does.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from narrowcast.convolution.call import Filters
from narrowcast.convolution.floats import FloatConv
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.options import ConvOptions, Limits, read_activation
from narrowcast.dtypes import FLOAT32
from narrowcast.layout import Shape
from narrowcast.linear.layer import Linear
from narrowcast.tensor.calls import Argument, admit, prepared
from narrowcast.torch_backend.layouts import in_order
from narrowcast.torch_backend.watching import fingerprint

Run = Callable[[Any, Any, Shape], Any]
"""Takes x, a residual or None, and the order in memory of the result's axes."""


class FusedLayer(NamedTuple):
    """All that is fixed about a layer when its graph is compiled."""

    weight_shape: Shape
    weight_strides: Shape
    window: Window | None
    """None for a linear layer."""
    epsilon: float = 0
    """That of the batch norm, if there is one."""
    activation: Limits = read_activation(None)


class _PreparedLayer(NamedTuple):
    run: Run
    fingerprints: list[Any]
    storages: list[Any]
    """Weak references, which drop this entry when a storage goes."""


# Graphs that were compiled for other shapes share these, and so their packed weights.
_functions: weakref.WeakValueDictionary[FusedLayer, Any] = weakref.WeakValueDictionary()


def layer_function(layer: FusedLayer) -> Any:
    """A node's function, which takes what a `Run` does, and more.

    `computed` has any fields of the layer that the graph works out. `stored` is the weight and
    the bias, and then any batch norm's four tensors.
    """
    kept: dict[Hashable, _PreparedLayer] = {}

    def fused_layer(x: Any, residual: Any, order: Shape, computed: Any, *stored: Any) -> Any:
        places: list[Hashable] = []
        fingerprints = [computed]
        for tensor in stored:
            if tensor is None:
                places.append(None)
                continue
            storage = tensor.untyped_storage()
            places += id(storage), tensor.storage_offset()
            fingerprints.append(fingerprint(tensor, storage))
        found = kept.get(key := tuple(places))
        if found is None or found.fingerprints != fingerprints:
            storages = [each.untyped_storage() for each in stored if each is not None]
            watchers = [weakref.ref(each, lambda _: kept.pop(key, None)) for each in storages]
            run = _prepare(layer._replace(**computed), stored)
            found = kept[key] = _PreparedLayer(run, fingerprints, watchers)
        return found.run(x, residual, order)

    return _functions.setdefault(layer, fused_layer)


def _prepare(layer: FusedLayer, stored: Sequence[Any]) -> Run:
    with torch.no_grad():
        weight, bias = _folded(layer.epsilon, *stored)
    if layer.window is None:
        linear = Linear(weight, bias, activation=layer.activation)
        return lambda x, residual, order: in_order(linear(x), order)
    options = ConvOptions(layer.window, FLOAT32, layer.activation, "auto", None, None, "onnx")
    find = prepared("x", "residual")(functools.partial(_bind, options, Filters(weight, bias)))

    def convolve(x: Any, residual: Any, order: Shape) -> Any:
        if residual is None:
            signature, x = admit(x)
            return find(signature, None, order)(x, None)
        signature, x = admit(in_order(x, order))
        residual_signature, residual = admit(in_order(residual, order), "The residual")
        return find(signature, residual_signature, order)(x, residual)

    return convolve


def _bind(
    options: ConvOptions, filters: Filters, x: Argument, residual: Argument | None, order: Shape
) -> Callable[[Any, Any], Any]:
    convolve = FloatConv(options, x, is_reused=True, order=order)(filters)
    if residual is None:
        return convolve
    read = residual.buffers
    return lambda x, addend: convolve(x, None, read(addend)[0])


def _folded(epsilon: float, weight: Any, bias: Any, *batch_norm: Any) -> tuple[Any, Any]:
    """Copies of the weight and bias, with the batch norm folded in."""
    if not batch_norm:
        weight = weight.clone(memory_format=torch.contiguous_format)
        return weight, None if bias is None else bias.clone()
    mean, variance, gain, shift = batch_norm
    scale = (1 if gain is None else gain) / (variance.double() + epsilon).sqrt()
    bias = ((0 if bias is None else bias) - mean.double()) * scale + (0 if shift is None else shift)
    weight = weight * scale.float().view(-1, *[1] * (weight.ndim - 1))
    return weight.contiguous(), bias.float()
