"""A model folder seen as the GGUF file that it would make, and a GGUF file seen as a folder."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import StoredArray
from narrowcast.files.derived import RealArray, in_memory
from narrowcast.files.formats import GGUF
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.files.messages import about, dimensions, listed
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.folders import Model
from narrowcast.models.gguf.architectures import architecture_in, architecture_of, refusal
from narrowcast.models.gguf.names import gguf_name, transformers_name
from narrowcast.models.gguf.settings import ModelSettings
from narrowcast.models.gguf.tokenizer import tokenizer_metadata
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import rows_of
from narrowcast.tensor import as_operand

_ROPE_DIVISORS = "rope_freqs.weight"
_ROTATED = re.compile(r"blk\.[0-9]+\.attn_([qk])\.(weight|bias)")
# Old checkpoints store the rotary frequencies, which transformers no longer reads.
_DERIVED = "rotary_emb.inv_freq"


@dataclass(frozen=True, eq=False)
class RegroupedRows(StoredArray):
    """Each run of `rows * columns` rows is laid out in a grid, and read down its columns."""

    inner: StoredArray
    grid: tuple[int, int]

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        run, first, count = math.prod(self.grid), chunk.origin[0], chunk.shape[0]
        rows = range(first - first % run, first + count + -(first + count) % run)
        data = self.inner.read_bytes(rows_of(self.shape, rows), scratch).reshape(len(rows), -1)
        order = np.arange(len(rows)).reshape(-1, *self.grid).swapaxes(1, 2).ravel()
        start = self.dtype.nbytes(chunk.position % self.matrix[1])  # A chunk may be part of a row.
        part = data[:, start : start + len(out) // count]
        np.take(part, order[first - rows.start :][:count], 0, out.reshape(count, -1), mode="clip")


def as_gguf(model: Model) -> Source:
    """llama.cpp's names, order of rows and metadata. Vectors are float32, as it needs them."""
    with about(model.path):
        settings = ModelSettings.of(architecture_of(model.config), model.config)
        names = _checked_names(model, settings)
        metadata = {
            "general.architecture": settings.architecture.name,
            "general.type": "model",
            "general.name": model.path.resolve().name,
            **settings.metadata(),
            **tokenizer_metadata(model.path, model.config, settings.count("vocab_size")),
        }
        divisors = settings.rope_divisors()
    tensors = {} if divisors is None else {_ROPE_DIVISORS: in_memory(as_operand(divisors))}
    for new, old in names.items():
        tensor = model.tensors[old]
        if len(tensor.shape) == 1 or tensor.scaling or tensor.dtype.bits < 16:
            tensor = StoredTensor(RealArray(tensor.shape, FLOAT32, tensor))
        if settings.architecture.interleaves_rotary and _ROTATED.fullmatch(new):
            tensor = _regrouped(tensor, (2, settings.head_size // 2))
        tensors[new] = tensor
    picked = {new: tensors[new] for new, old in names.items() if old in model.picked}
    source = Source(
        path=model.path,
        format=GGUF,
        tensors=tensors,
        picked=picked,
        paths=model.paths,
        metadata=metadata,
        notes=model.notes,
    )
    if settings.window is None:
        return source
    return source.noting(
        f"The context is set to {settings.window:,} tokens, the model's sliding window, "
        "since llama.cpp would attend further back."
    )


def _checked_names(model: Model, settings: ModelSettings) -> dict[str, str]:
    """The folder's name for each of GGUF's."""
    known = {new: name for name in model.tensors if (new := gguf_name(name))}
    names = {}
    for name, shape, is_needed in settings.shapes():
        if name in known:
            names[name], tensor = known[name], model.tensors[known[name]]
            if tensor.shape != shape or not tensor.is_real:
                raise Error(
                    f"config.json calls for {dimensions(shape)} real values in {names[name]!r}, "
                    f"but that is {tensor}."
                )
        elif is_needed:
            raise Error(f"GGUF needs the whole model, but {transformers_name(name)!r} is missing.")
    placed = {*names.values(), *model.marker_arrays}
    others = [name for name in (*model.tensors, *model.unread) if name not in placed]
    if others := [name for name in others if not name.endswith(_DERIVED)]:
        raise refusal(f"{listed(others, 3)} has no place in {settings.architecture.title}.")
    return names


def as_folder(source: Source) -> Source:
    """transformers' names and order of rows, if we know the architecture."""
    architecture = architecture_in(source.metadata)
    if architecture is None:
        return source
    tensors = {}
    for name, tensor in source.tensors.items():
        if architecture.interleaves_rotary and (rotated := _ROTATED.fullmatch(name)):
            with about(source.subject(name)):
                size = _head_size(source.metadata, architecture.name, rotated[1], tensor)
            tensor = _regrouped(tensor, (size // 2, 2))
        if name != _ROPE_DIVISORS:
            tensors[transformers_name(name) or name] = tensor
    return source.holding(tensors)


def _head_size(metadata: Mapping[str, object], prefix: str, role: str, tensor: StoredTensor) -> int:
    heads = metadata.get(f"{prefix}.attention.head_count")
    if role == "k":
        heads = metadata.get(f"{prefix}.attention.head_count_kv", heads)
    rows = tensor.shape[0] if tensor.shape else 0
    if not isinstance(heads, np.integer) or heads <= 0 or not rows or rows % (2 * int(heads)):
        raise Error(f"{tensor} does not fit the metadata's count of heads, {heads!r:.40}.")
    return rows // int(heads)


def _regrouped(tensor: StoredTensor, grid: tuple[int, int]) -> StoredTensor:
    codes = RegroupedRows(tensor.shape, tensor.dtype, tensor.codes, grid)
    return dataclasses.replace(tensor, codes=codes)
