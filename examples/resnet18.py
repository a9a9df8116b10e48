"""A real ResNet-18 on `nc.Conv`, checked against PyTorch.

    python examples/resnet18.py [PHOTO]

It downloads timm/resnet18.a1_in1k (47 MB), and needs torch, huggingface_hub and matplotlib, whose
sample photograph it classifies by default. It also measures what Winograd's guard costs on the
network's real activations.
"""

import sys
from functools import partial

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from PIL import Image
from torch.nn import functional

import narrowcast as nc
from narrowcast.commands.layers.timing import time_rounds
from narrowcast.convolution.winograd.algorithm import Winograd

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class ResNet18:
    """`make_layer(weight, bias, stride=, padding=)` gives each convolution as a function."""

    def __init__(self, state, make_layer):
        self.state, self.make_layer = state, make_layer
        self.layers, self.inputs = {}, {}

    def __call__(self, x):
        x = functional.max_pool2d(self.convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for stage in range(1, 5):
            x = self.block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = self.block(x, f"layer{stage}.1", stride=1)
        return functional.linear(x.mean((2, 3)), self.state["fc.weight"], self.state["fc.bias"])

    def block(self, x, name, stride):
        y = self.convolve(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + y).relu()

    def convolve(self, x, name, norm, stride):
        """A convolution with its batch normalisation folded in."""
        if name not in self.layers:
            state = self.state
            gain = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + 1e-5).sqrt()
            weight = state[f"{name}.weight"] * gain[:, None, None, None]
            bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * gain
            padding = weight.shape[-1] // 2
            self.layers[name] = self.make_layer(weight, bias, stride=stride, padding=padding)
        self.inputs[name] = x
        return self.layers[name](x)


def pytorch_layer(weight, bias, **options):
    return partial(functional.conv2d, weight=weight, bias=bias, **options)


def load_state():
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    return {name: torch.tensor(array) for name, array in nc.load_all(path).items()}


def load_photo(path=None):
    path = path or cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224))) / 255
    return torch.tensor((pixels - MEAN) / DEVIATION).float()[None].permute(0, 3, 1, 2)


def best_seconds(contestants):
    return {name: min(times) for name, times in time_rounds(contestants, rounds=5).items()}


def guard_cost(network):
    """The extra time that the Winograd layers take with their guard: its checks, and redoing."""
    calls = {
        name: partial(layer, network.inputs[name])
        for name, layer in network.layers.items()
        if layer.plan(network.inputs[name].shape).algorithm == "winograd"
    }
    seconds = {}
    for is_guarded in (False, True):
        Winograd.is_guarded = is_guarded
        nc.set_num_threads(nc.get_num_threads())  # Layers plan afresh after this.
        seconds[is_guarded] = sum(best_seconds(calls).values())
    return seconds[True] / seconds[False] - 1


def main(path=None):
    state, photo = load_state(), load_photo(path)
    ours, theirs = ResNet18(state, nc.Conv), ResNet18(state, pytorch_layer)
    logits, expected = ours(photo), theirs(photo)
    nc.assert_close(logits, expected, atol=1e-4)
    print("The likeliest ImageNet classes:", logits[0].topk(3).indices.tolist())
    print(f"The logits are within {nc.compare(logits, expected).max_abs:.1e} of PyTorch's.")

    def convolutions(network):
        return lambda: [layer(network.inputs[name]) for name, layer in network.layers.items()]

    seconds = best_seconds({"narrowcast": convolutions(ours), "PyTorch": convolutions(theirs)})
    for name, time in seconds.items():
        print(f"The 20 convolutions take {time * 1e3:.1f} ms in {name}.")
    print(f"The guard adds {guard_cost(ours):.1%} to the Winograd layers.")


if __name__ == "__main__":
    main(*sys.argv[1:])
