"""The plain scripts that the commands of commands.py replace.

Run one as `python benchmarks/command_peers.py NAME ARGUMENT...`.
"""

import os
import sys

import numpy as np

WINDOW = 512


def write(path, *arrays):
    with open(path, "wb") as file:  # noqa: PTH123
        for array in arrays:
            array.tofile(file)
        file.flush()
        os.fsync(file.fileno())


def read_bin(path, dtype):
    return np.fromfile(path, dtype, offset=8).reshape(np.fromfile(path, np.uint32, 2))


def faiss_truth(base, queries, target):
    import faiss

    distances, ids = faiss.knn(read_bin(queries, "f4"), read_bin(base, "f4"), 100)
    write(target, np.uint32(ids.shape), ids.astype(np.uint32), distances)


def shared_fraction(found, truth):
    pairs = zip(found.tolist(), truth.tolist(), strict=True)
    return sum(len(set(a).intersection(b)) for a, b in pairs) / found.size


def set_recall(found, truth):
    print(shared_fraction(read_bin(found, "i4"), read_bin(truth, "i4")))


def pytorch_conv(x, weight, target):
    import torch

    x, weight = (torch.from_numpy(np.load(path)) for path in (x, weight))
    np.save(target, torch.conv2d(x, weight, padding=1).numpy())
    os.sync()


def urllib_rows(url, target, rows):
    from urllib.request import Request, urlopen

    def fetch(first, count):
        with urlopen(
            Request(url, headers={"Range": f"bytes={first}-{first + count - 1}"})
        ) as reply:
            return np.frombuffer(reply.read(), np.uint32)

    width = int(fetch(0, 8)[1])
    write(target, np.uint32([int(rows), width]), fetch(8, 4 * int(rows) * width))


def loaded(folder):
    import torch
    import transformers

    torch.set_grad_enabled(False)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def windows(folder, text, tokens):
    import transformers

    with open(text, encoding="utf-8") as file:  # noqa: PTH123
        ids = transformers.AutoTokenizer.from_pretrained(folder)(file.read(), return_tensors="pt")
    return ids.input_ids[:, : int(tokens)].split(WINDOW, 1)


def hooked_forward(folder, text, tokens):
    import torch

    model, sums = loaded(folder), {}

    def add_squares(layer, inputs):
        sums[layer] = sums.get(layer, 0) + inputs[0].square().sum((0, 1))

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(add_squares)
    for ids in windows(folder, text, tokens):
        model(ids)


def pytorch_divergence(actual, expected, text, tokens):
    import torch

    models, total = (loaded(actual), loaded(expected)), 0
    for ids in windows(expected, text, tokens):
        ours, theirs = (model(ids).logits.log_softmax(-1) for model in models)
        total += torch.nn.functional.kl_div(ours, theirs, reduction="sum", log_target=True)
    print(total / int(tokens))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
