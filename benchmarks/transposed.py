"""`ConvTranspose` and `conv_transpose` beside PyTorch, on U-Net's and DCGAN's layers."""

from functools import partial

import torch

import narrowcast as nc
from benchmarks.timing import OURS, Case

torch.set_num_threads(nc.get_num_threads())

# Batch, channels, size, filters, kernel, stride and padding.
LAYERS = {
    "U-Net 1": (1, 1024, 28, 512, 2, 2, 0),
    "U-Net 2": (1, 512, 52, 256, 2, 2, 0),
    "U-Net 3": (1, 256, 100, 128, 2, 2, 0),
    "U-Net 4": (1, 128, 196, 64, 2, 2, 0),
    "DCGAN 1": (64, 100, 1, 512, 4, 1, 0),
    "DCGAN 2": (64, 512, 4, 256, 4, 2, 1),
    "DCGAN 3": (64, 256, 8, 128, 4, 2, 1),
    "DCGAN 4": (64, 128, 16, 64, 4, 2, 1),
    "DCGAN 5": (64, 64, 32, 3, 4, 2, 1),
}
ORDERS = {"channels last": torch.channels_last, "NCHW": torch.contiguous_format}


def cases(scale, folder):
    for name, (batch, *sizes) in LAYERS.items():
        for order_name, order in ORDERS.items():
            prepare = partial(contestants, order, True, batch * scale, *sizes)
            yield Case(f"{name}, {order_name}", prepare, 1, rounds=3)
        prepare = partial(contestants, torch.contiguous_format, False, batch * scale, *sizes)
        yield Case(f"{name}, one-shot NCHW", prepare, 1, rounds=3)


def contestants(order, is_prepared, batch, channels, size, filters, kernel, stride, padding):
    shapes = (batch, channels, size, size), (channels, filters, kernel, kernel)
    x, weight = (torch.randn(shape).contiguous(memory_format=order) for shape in shapes)
    bias, options = torch.randn(filters), {"stride": stride, "padding": padding}
    ours = partial(nc.conv_transpose, x, weight, bias, **options)
    if is_prepared:
        ours = partial(nc.ConvTranspose(weight, bias, **options), x)
    peer = partial(torch.nn.functional.conv_transpose2d, x, weight, bias, **options)
    return {OURS: ours, "PyTorch": peer}
