"""Whole forward passes under `torch.compile(backend="narrowcast")`.

The peer is eager PyTorch with channels last. ONNX Runtime is shown beside it, and with INDUCTOR=1
in the environment so is Inductor with frozen weights, which needs a C++ compiler and some minutes.
"""

import copy
import io
import os
import warnings
from functools import partial

import torch
import torch._inductor.config

from benchmarks.convolution import SETTLE
from benchmarks.convolution_peers import THREADS, onnxruntime
from benchmarks.networks import build
from benchmarks.timing import OURS, Case

TARGETS = {"VGG-16": 2.3, "ResNet-18": 1.8, "ResNet-34": 1.8, "ResNet-50": 1.5, "MobileNetV2": 1.5}


def cases(scale, folder):
    for name, target in TARGETS.items():
        for batch in (1, 8) if scale == 1 else (80,):
            yield Case(
                f"{name}, batch {batch}",
                partial(forward_passes, name, batch),
                target,
                aside=("Inductor", "ONNX Runtime"),
                settle=SETTLE,
            )


def forward_passes(name, batch):
    torch.compiler.reset()
    model, x = build(name), torch.randn(batch, 3, 224, 224)
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    last_x = x.contiguous(memory_format=torch.channels_last)
    passes = {
        OURS: partial(torch.compile(model, backend="narrowcast"), last_x),
        "PyTorch": partial(last, last_x),
        "ONNX Runtime": onnx_runtime(last, x),
    }
    if os.environ.get("INDUCTOR"):
        passes["Inductor"] = partial(torch.compile(last), last_x)
        # Dynamo must see this setting too, so `options` would not do.
        with torch.no_grad(), torch._inductor.config.patch(freezing=True):
            passes["Inductor"]()
    return {name: torch.no_grad()(each.__call__) for name, each in passes.items()}


def onnx_runtime(model, x):
    exported, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs another package.
        torch.onnx.export(model, (x,), exported, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return partial(session.run, None, {"x": x.numpy()})
