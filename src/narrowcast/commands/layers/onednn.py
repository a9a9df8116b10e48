"""oneDNN as a contestant, through PyTorch, with its weights laid out beforehand as ours are."""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from narrowcast.commands.layers.samples import LayerSample
from narrowcast.convolution.options import read_activation
from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32
from narrowcast.jit import get_num_threads

NAME = "oneDNN"


def obstacle(sample: LayerSample) -> str | None:
    """Why oneDNN cannot take part, if it cannot."""
    if sample.dtype.is_integer:
        return "its integer rounding follows none of our rules"
    if importlib.util.find_spec("torch") is None:
        return "PyTorch is not installed"
    torch = importlib.import_module("torch")
    if not torch.backends.mkldnn.is_available():
        return "this PyTorch was built without it"
    probes = {BFLOAT16: "_is_mkldnn_bf16_supported", FLOAT16: "_is_mkldnn_fp16_supported"}
    probe = probes.get(sample.dtype)
    if sample.dtype is not FLOAT32 and not (probe and getattr(torch.ops.mkldnn, probe)()):
        return f"it has no {sample.dtype} on this CPU"
    return None


@contextlib.contextmanager
def contestant(sample: LayerSample, x: Any) -> Iterator[Callable[[], Any]]:
    """Call oneDNN as `torch.compile` does, since `conv2d` gives small layers to other kernels."""
    torch = importlib.import_module("torch")

    def tensor(array: Any) -> Any:
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, sample.dtype.name))

    threads = torch.get_num_threads()
    torch.set_num_threads(get_num_threads())
    geometry, inputs = sample.layer.geometry, tensor(x)
    window, padding = geometry.window, [before for before, _ in geometry.padding]
    if any(before != after for before, after in geometry.padding):  # oneDNN pads both sides alike.
        sides = [side for pair in reversed(geometry.padding) for side in pair]
        inputs, padding = torch.nn.functional.pad(inputs, sides), [0, 0]
    options = padding, window.stride, window.dilation, window.groups
    weight = torch.ops.mkldnn._reorder_convolution_weight(
        tensor(sample.weight), *options, inputs.shape
    )
    limits, bias = read_activation(sample.epilogue["activation"]), tensor(sample.bias)
    fused = ("hardtanh", list(limits), "") if np.isfinite(limits).any() else ("none", [], "")
    try:
        yield lambda: torch.ops.mkldnn._convolution_pointwise(
            inputs, weight, bias, *options, *fused
        )
    finally:
        torch.set_num_threads(threads)
