"""The plain scripts that people write for these jobs. Each syncs its output, as narrowcast does.

Run one as `python benchmarks/file_peers.py NAME IN OUT`.
"""

import contextlib
import csv
import json
import mmap
import os
import sys
from pathlib import Path

import numpy as np

BLOCK_ROWS = 8192


@contextlib.contextmanager
def synced(path):
    with Path(path).open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_bin(path, values):
    with synced(path) as file:
        np.array(values.shape, np.uint32).tofile(file)
        values.tofile(file)


def read_bin(path, dtype):
    return np.fromfile(path, dtype, offset=8).reshape(np.fromfile(path, np.uint32, 2))


def block_loop(source, target):
    """DiskANN's int8_to_float_scale, with buffers that are reused and stay in cache."""
    with Path(source).open("rb") as codes_file, synced(target) as file:
        file.write(header := codes_file.read(8))
        codes = np.empty(BLOCK_ROWS * int.from_bytes(header[4:], "little"), np.int8)
        values = np.empty(len(codes), np.float32)
        while count := codes_file.readinto(codes):
            np.subtract(codes, np.float32(0.5), out=values)
            values *= np.float32(0.1)
            file.write(values[:count])


def bare_write(nbytes, target):
    block = np.ones(4 << 20, np.uint8)
    with synced(target) as file:
        for start in range(0, int(nbytes), len(block)):
            file.write(block[: int(nbytes) - start])


def direct_write(nbytes, target):
    """The same past the page cache, whose new pages can cost more than the disk. Linux only."""
    block = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    block.write(b"1" * len(block))
    file = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.posix_fallocate(file, 0, int(nbytes))
    for _ in range(0, int(nbytes), len(block)):
        os.write(file, block)
    os.fsync(file)


def pytorch_cast(source, target):
    import torch
    from safetensors.torch import load_file

    _save({name: x.to(torch.bfloat16) for name, x in load_file(source).items()}, target)


def pytorch_load(source, target):
    import torch

    tensors = torch.load(source, mmap=True, weights_only=True)
    _save({name: x.to(torch.bfloat16) for name, x in tensors.items()}, target)


def pytorch_fp8(source, target):
    import torch
    from safetensors.torch import load_file

    tensors, result = load_file(source), {}
    for name, codes in tensors.items():
        if not name.endswith("_scale_inv"):
            rows, columns = codes.shape
            tiles = codes.to(torch.float32).view(rows // 128, 128, columns // 128, 128)
            tiles *= tensors[f"{name}_scale_inv"][:, None, :, None]
            result[name] = tiles.view(rows, columns).to(torch.bfloat16)
    _save(result, target)


def transformers_mxfp4(source, target):
    from safetensors.torch import load_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors = load_file(source)
    names = [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]
    parts = {name: (tensors[f"{name}_blocks"], tensors[f"{name}_scales"]) for name in names}
    _save({name: convert_moe_packed_tensors(*pair) for name, pair in parts.items()}, target)


def _save(tensors, path):
    from safetensors.torch import save_file

    save_file(tensors, path)
    os.fsync(os.open(path, os.O_WRONLY))


def h5py_read(source, target):
    import h5py

    with h5py.File(source) as file:
        write_bin(target, file["train"][:])


def pyarrow_read(source, target):
    import pyarrow.parquet

    column = pyarrow.parquet.read_table(source, columns=["emb"])["emb"]
    with synced(target) as file:
        np.array([len(column), len(column[0])], np.uint32).tofile(file)
        for piece in column.chunks:
            piece.flatten().to_numpy().astype(np.float32, copy=False).tofile(file)


def loadtxt(source, target):
    write_bin(target, np.loadtxt(source, np.float32, delimiter=",", ndmin=2))


def savetxt(source, target):
    with synced(target) as file:
        np.savetxt(file, read_bin(source, np.float32), fmt="%.9g", delimiter=",")


def numpy_fvecs(source, target):
    words = np.fromfile(source, np.int32)
    write_bin(target, words.reshape(-1, words[0] + 1)[:, 1:].copy())


def numpy_transpose(source, target):
    write_bin(target, np.ascontiguousarray(np.load(source)))


def numpy_normalize(source, target):
    values = read_bin(source, np.float32)
    values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
    write_bin(target, values)


def numpy_center(source, target):
    values = read_bin(source, np.float32)
    values -= values.mean(0, np.float64).astype(np.float32)
    values /= max(values.max(), -values.min()) / 127
    write_bin(target, np.rint(values, out=values).astype(np.int8))


def numpy_quantize(source, target):
    values = read_bin(source, np.float32)
    values /= max(values.max(), -values.min()) / 127
    write_bin(target, np.rint(values, out=values).astype(np.int8))


def numpy_by_row(source, target):
    _quantize_each(source, target, axis=1)


def numpy_by_tensor(source, target):
    _quantize_each(source, target, axis=None)


def _quantize_each(source, target, axis):
    from safetensors.numpy import load_file, save_file

    stored = {}
    for name, values in load_file(source).items():
        if values.ndim < 2:
            stored[name] = values
            continue
        scale = stored[f"{name}_scale"] = np.abs(values).max(axis, keepdims=True) / 127
        stored[name] = np.rint(values / scale).astype(np.int8)
    save_file(stored, target)
    os.fsync(os.open(target, os.O_WRONLY))


def with_new_vectors(source, target, change):
    import pyarrow as pa
    import pyarrow.parquet as pq

    is_parquet = source.endswith(".parquet")
    table = pq.read_table(source) if is_parquet else pa.ipc.open_file(source).read_all()
    values = table["emb"].combine_chunks().flatten().to_numpy()
    column = pa.FixedSizeListArray.from_arrays(change(values), len(values) // len(table))
    table = table.set_column(table.column_names.index("emb"), "emb", column)
    new_writer = pq.ParquetWriter if is_parquet else pa.ipc.new_file
    with synced(target) as file, new_writer(file, table.schema) as writer:
        writer.write_table(table)


def pyarrow_float16(source, target):
    with_new_vectors(source, target, lambda values: values.astype(np.float16))


def pyarrow_int8(source, target):
    def codes(values):
        scaled = values / (max(values.max(), -values.min()) / 127)
        return np.rint(scaled, out=scaled).astype(np.int8)

    with_new_vectors(source, target, codes)


def json_lines(source, target):
    with Path(source).open("rb") as file:
        rows = [np.array(json.loads(line)["emb"], np.float32) for line in file]
    write_bin(target, np.stack(rows))


def json_cells(source, target):
    with Path(source).open(newline="") as file:
        rows = [np.array(json.loads(row["emb"]), np.float32) for row in csv.DictReader(file)]
    write_bin(target, np.stack(rows))


def json_column(source, target):
    import pyarrow.parquet as pq

    batches = pq.ParquetFile(source).iter_batches(1000, columns=["emb"])
    cells = (cell for batch in batches for cell in batch["emb"].to_pylist())
    write_bin(target, np.stack([np.array(json.loads(cell), np.float32) for cell in cells]))


def gensim_load(source, target):
    from gensim.models import KeyedVectors

    form = {"binary": source.endswith(".word2vec"), "no_header": source.endswith(".glove")}
    write_bin(target, KeyedVectors.load_word2vec_format(source, **form).vectors)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
