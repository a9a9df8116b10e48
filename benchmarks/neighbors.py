"""Exact nearest neighbours, beside the float32 searches that people write for ground truth."""

from functools import partial

import faiss
import numpy as np
import torch

import narrowcast as nc
from benchmarks.command_peers import shared_fraction
from benchmarks.commands import found_and_true_ids
from benchmarks.timing import OURS, Case

SIZES = ((1_000_000, 96), (300_000, 384), (100_000, 1536))
QUERIES = 1000
# The peers' matrix of scores is made this many base vectors at a time.
PART = 16_384


def cases(scale, folder):
    count, width = SIZES[0][0] * scale, SIZES[0][1]
    name = f"from a file, {count:,} x {width}, k=100"
    yield Case(name, partial(from_file, count, width, folder), 0.9, 2 * count * width * QUERIES)
    for count, width in SIZES if scale == 1 else ():
        for queries, k, target in ((QUERIES, 10, 2.5), (QUERIES, 100, 2.5), (1, 10, 1)):
            name = f"{queries:,} among {count:,} x {width}, k={k}"
            work = 2 * count * width * queries
            yield Case(name, partial(in_memory, count, width, queries, k), target, work, rounds=2)
    for queries, k in ((100, 10), (10_000, 100)) if scale == 1 else ():
        yield Case(f"recall of {queries:,} queries, k={k}", partial(recall, queries, k))


def recall(queries, k):
    ids = found_and_true_ids(queries, k)
    return {OURS: lambda: nc.recall(*ids), "sets": lambda: shared_fraction(*ids)}


def vectors(count, width, seed):
    """Normal values, on which a screen rules out less than it does on real embeddings."""
    return nc.random((count, width), "float32", nc.Normal(), seed=seed)


def in_memory(count, width, queries, k):
    base, asked = vectors(count, width, 0), vectors(queries, width, 1)
    return {
        OURS: lambda: nc.neighbors(base, asked, k),
        "Faiss": lambda: faiss.knn(asked, base, k),
        "NumPy": lambda: with_numpy(base, asked, k),
        "PyTorch": lambda: with_torch(torch.from_numpy(base), torch.from_numpy(asked), k),
    }


def from_file(count, width, folder):
    base, asked, path = vectors(count, width, 0), vectors(QUERIES, width, 1), folder / "base.fbin"
    nc.save(path, base)
    return {
        OURS: lambda: nc.neighbors(path, asked, 100),
        "in memory": lambda: nc.neighbors(base, asked, 100),
    }


def with_numpy(base, queries, k):
    ids, scores = [], []
    for first in range(0, len(base), PART):
        part = base[first : first + PART]
        gaps = queries @ part.T
        np.subtract(np.einsum("ij,ij->i", part, part) / 2, gaps, out=gaps)
        best = np.argpartition(gaps, min(k, len(part) - 1))[:, :k]
        ids.append(best + first)
        scores.append(np.take_along_axis(gaps, best, 1))
    return np.take_along_axis(np.hstack(ids), np.hstack(scores).argsort()[:, :k], 1)


def with_torch(base, queries, k):
    ids, scores = [], []
    for first in range(0, len(base), PART):
        part = base[first : first + PART]
        halves = torch.linalg.vector_norm(part, dim=1).square() / 2
        best = torch.addmm(halves, queries, part.T, alpha=-1).topk(min(k, len(part)), largest=False)
        ids.append(best.indices + first)
        scores.append(best.values)
    return torch.hstack(ids).gather(1, torch.hstack(scores).topk(k, largest=False).indices)
