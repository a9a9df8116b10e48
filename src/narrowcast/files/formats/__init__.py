"""The file formats. Each is a row of `FORMATS` and a module, imported when it is first needed."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from narrowcast.advice import option
from narrowcast.dtypes import BINARY, DTYPES, INT32, UINT32, DType
from narrowcast.errors import Error

if TYPE_CHECKING:
    from narrowcast.files.arrays import Spec, StoredArray
    from narrowcast.files.columns.new_table import NewTable
    from narrowcast.files.io.drafts import Draft, Slot
    from narrowcast.files.io.input import Input
    from narrowcast.files.read_options import ReadOptions
    from narrowcast.files.source import Source

# The values are text, except in a format that `has_typed_metadata`.
Metadata = Mapping[str, Any]


@dataclass(frozen=True)
class Backend:
    """The functions of a format. Its module ends with one of these, named `BACKEND`."""

    read: Callable[[Input, ReadOptions], Source] | None = None
    """Checks the headers. The values are read later, through the tensors that it returns."""
    lay_out: Callable[[Draft, Mapping[str, Spec], Metadata], Mapping[str, Slot]] | None = None
    """Writes a header. Any thread or process may then fill the slots, in any order."""
    export: Callable[[Draft, Mapping[str, StoredArray], Metadata], None] | None = None
    """Writes finished arrays from start to end, where a value's place is not known ahead."""
    export_table: Callable[[Draft, NewTable], None] | None = None
    """The same for a format that `has_columns`, with the columns that are carried along."""
    check: Callable[[Mapping[str, Spec]], None] = lambda specs: None
    """Refuses, before any work is done, what `export` could not write."""
    can_name: Callable[[Spec], bool] = lambda spec: spec.dtype is not BINARY
    """Whether the file can say what the values are. If not, packed codes go in as bytes."""


@dataclass(frozen=True)
class Format:
    title: str
    module: str
    suffixes: Mapping[str, str | None]
    """Each with the type that it names, if any."""
    holds: Callable[[DType], bool] = lambda dtype: True
    options: tuple[str, ...] = ("salvage",)
    """Those of `FORMAT_OPTIONS` that act on it. The others are refused."""
    has_names: bool = False
    has_room_for_scales: bool = False
    has_metadata: bool = False
    has_typed_metadata: bool = False
    has_integer_metadata: bool = False
    is_table: bool = False
    """Whether it knows no shape but rows and columns."""
    has_columns: bool = False
    """Whether columns of any type may stand beside its arrays."""
    is_channels_last: bool = False
    """Whether its filters are OHWI, and not OIHW."""
    takes_type: bool = False
    """Whether the file's contents name no type, so that the caller may."""

    @property
    def backend(self) -> Backend:
        backend: Backend = importlib.import_module(f"{__name__}.{self.module}").BACKEND
        return backend

    @property
    def is_exported(self) -> bool:
        return bool(self.backend.export or self.backend.export_table)

    def read(self, file: Input, options: ReadOptions) -> Source:
        if self.backend.read is None:
            raise Error(f"narrowcast writes the {self.title} format but does not read it.")
        return self.backend.read(file, options)

    def lay_out(
        self, draft: Draft, specs: Mapping[str, Spec], metadata: Metadata
    ) -> Mapping[str, Slot]:
        if self.backend.lay_out is None:
            raise Error(f"narrowcast reads the {self.title} format but does not write it.")
        return self.backend.lay_out(draft, specs, metadata)

    def export(self, draft: Draft, arrays: Mapping[str, StoredArray], metadata: Metadata) -> None:
        assert self.backend.export is not None
        self.backend.export(draft, arrays, metadata)


def _in_numpy(dtype: DType) -> bool:
    return dtype.in_numpy


def _with_columns(title: str, module: str, *suffixes: str, is_text: bool = False) -> Format:
    names = dict.fromkeys(suffixes)
    kinds = {"has_names": True, "is_table": True, "has_columns": True, "takes_type": is_text}
    return Format(title, module, names, _in_numpy, (), **kinds)


# The reading options that act on some formats only.
FORMAT_OPTIONS = ("salvage", "header", "decimal", "delimiter")
IDX_TYPES = {8: "uint8", 9: "int8", 11: "int16", 12: "int32", 13: "float32", 14: "float64"}
# The two arrays that a DiskANN file can hold together.
GROUND_TRUTH = ("neighbors", "distances")
_BIN_TYPES = {
    ".fbin": "float32",
    ".u8bin": "uint8",
    ".bbin": "uint8",
    ".i8bin": "int8",
    ".ibin": "int32",
    ".f16bin": "float16",
    ".hbin": "float16",
    ".u64bin": "uint64",
    ".dbin": "float64",
    ".bin": None,
    ".gt": None,
}
_VECS_TYPES = {".fvecs": "float32", ".ivecs": "int32", ".bvecs": "uint8", ".hvecs": "float16"}

DISKANN = Format("DiskANN", "diskann", _BIN_TYPES, is_table=True, takes_type=True)
TEXT = Format(
    "text",
    "text",
    dict.fromkeys((".csv", ".tsv", ".txt")),
    options=FORMAT_OPTIONS,
    is_table=True,
    takes_type=True,
)
# What a text file turns out to be if it has a whole vector in one cell.
TEXT_WITH_LISTS = _with_columns("text", "text", is_text=True)
SAFETENSORS = Format(
    "safetensors",
    "safetensors",
    dict.fromkeys((".safetensors", ".sft")),
    has_names=True,
    has_room_for_scales=True,
    has_metadata=True,
)
GGUF = Format(
    "GGUF",
    "gguf",
    {".gguf": None},
    has_names=True,
    has_room_for_scales=True,
    has_metadata=True,
    has_typed_metadata=True,
)
PYTORCH = Format("PyTorch", "pytorch", dict.fromkeys((".pt", ".pth")), options=(), has_names=True)
FORMATS = (
    DISKANN,
    Format(
        "TEXMEX", "texmex", _VECS_TYPES, lambda t: not t.is_packed, is_table=True, takes_type=True
    ),
    SAFETENSORS,
    GGUF,
    PYTORCH,
    Format(
        "TensorFlow Lite",
        "tflite",
        {".tflite": None},
        options=(),
        has_names=True,
        is_channels_last=True,
    ),
    Format("ONNX", "onnx", {".onnx": None}, options=(), has_names=True),
    Format("NumPy", "npy", {".npy": None}, _in_numpy),
    Format("NumPy archive", "npz", {".npz": None}, _in_numpy, (), has_names=True),
    Format(
        "HDF5",
        "hdf5",
        dict.fromkeys((".hdf5", ".h5")),
        _in_numpy,
        options=(),
        has_names=True,
        has_metadata=True,
        has_integer_metadata=True,
    ),
    _with_columns("Parquet", "parquet", ".parquet"),
    _with_columns("Arrow", "arrow", ".arrow", ".arrows", ".feather", ".ipc"),
    _with_columns("JSON Lines", "jsonl", ".jsonl", ".ndjson", is_text=True),
    _with_columns("pgvector", "pgvector", ".pgvector", ".copy", is_text=True),
    _with_columns(
        "word vector", "word_vectors", ".vec", ".word2vec", ".fasttext", ".glove", is_text=True
    ),
    TEXT,
    Format("IDX", "idx", {".idx": None, "-ubyte": None}, lambda t: t.name in IDX_TYPES.values()),
    Format("raw", "raw", {".raw": None}, takes_type=True),
    Format(
        "C header",
        "c_header",
        {".h": None},
        options=(),
        has_names=True,
        has_room_for_scales=True,
        has_metadata=True,
    ),
)

# big-ann names a truth file for its count of neighbours, as in .gt100.
_FILE_NAME = re.compile(
    r"(?P<core>.*?)((?<=\.gt)\d+)?(\.crop_nb_(?P<crop>\d+))?(?P<gzip>\.gz)?", re.DOTALL
)


@dataclass(frozen=True)
class FileName:
    """What a file's name says about it.

    >>> name = FileName.of(Path("base.1B.u8bin.crop_nb_1000.gz"))
    >>> name.format.title, name.dtype, name.cropped_rows, name.is_gzipped
    ('DiskANN', dtype('uint8'), 1000, True)
    """

    format: Format
    suffix: str
    dtype: DType | None
    cropped_rows: int | None
    is_gzipped: bool

    @property
    def id_dtype(self) -> DType:
        """The type in which the neighbours of a truth file of this name are read."""
        return INT32 if self.dtype is INT32 else UINT32

    @classmethod
    def of(cls, path: Path, format: str | None = None, keyword: str | None = "format") -> FileName:
        """`format` is a suffix to go by instead, which the option `keyword` gives, if any does."""
        if name := cls.by_suffix(path, format):
            return name
        if format is None and "." not in path.name.removesuffix(
            ".gz"
        ):  # as ground-truth files are published
            return cls(DISKANN, "", None, None, path.suffix == ".gz")
        known = " ".join(suffix for row in FORMATS for suffix in row.suffixes)
        if format is not None:
            names = known.replace(" .", ", ").replace(" -", ", -")[1:]
            raise Error(f"{option(keyword or 'format')} is {format!r}, but must be one of {names}.")
        other = f"\nOr give one in {option(keyword)}." if keyword else ""
        raise Error(f"{path}: the suffix must name a format. Use one of {known}{other}")

    @classmethod
    def by_suffix(cls, path: Path, format: str | None = None) -> FileName | None:
        if format is None:
            return cls._parse(path.name)
        return cls._parse(f".{format}{'.gz' * path.name.lower().endswith('.gz')}")

    @classmethod
    @functools.lru_cache(64)  # Each step of opening a file asks.
    def _parse(cls, name: str) -> FileName | None:
        parts = _FILE_NAME.fullmatch(name.lower())
        assert parts is not None
        crop, is_gzipped = int(parts["crop"]) if parts["crop"] else None, bool(parts["gzip"])
        for row in FORMATS:
            for suffix, dtype in row.suffixes.items():
                if parts["core"].endswith(suffix):
                    return cls(row, suffix, DTYPES[dtype] if dtype else None, crop, is_gzipped)
        return None
