"""The file formats. Each is a row of `FORMATS` and a module, imported when it is first needed.

A module has `read(file, options) -> Contents`, and one of two ways to write:

- `lay_out(draft, specs, metadata)` writes a header and returns each array's `Slot`, so that chunks
  can be written in any order, by any thread or process.
- `export(draft, arrays, metadata)` writes finished arrays from start to end. It serves formats in
  which a value's place cannot be known ahead, and the row says `is_exported`. Its `check(specs)`
  refuses, before any work is done, what it could not write.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from narrowcast.dtypes import BINARY, DTYPES, DType
from narrowcast.errors import Error

if TYPE_CHECKING:
    from narrowcast.files.arrays import Contents, Spec, StoredArray
    from narrowcast.files.io.drafts import Draft, Slot
    from narrowcast.files.io.input import Input
    from narrowcast.files.read_options import ReadOptions


@dataclass(frozen=True)
class Format:
    title: str
    module: str
    # Each suffix, with the type that it names, if any.
    suffixes: Mapping[str, str | None]
    holds: Callable[[DType], bool] = lambda dtype: True
    has_names: bool = False
    has_room_for_scales: bool = False
    has_metadata: bool = False
    # It knows no shape but rows and columns.
    is_table: bool = False
    # The file itself names no type, so `--from` does.
    takes_type: bool = False
    is_exported: bool = False

    def can_name(self, spec: Spec) -> bool:
        """Whether the file can say what the values are. If not, packed codes go in as bytes."""
        if self is SAFETENSORS:
            return bool(self._function("can_name")(spec))
        return spec.dtype is not BINARY

    def read(self, file: Input, options: ReadOptions) -> Contents:
        read: Callable[[Input, ReadOptions], Contents] = self._function("read")
        return read(file, options)

    def lay_out(
        self, draft: Draft, specs: Mapping[str, Spec], metadata: Mapping[str, str]
    ) -> Mapping[str, Slot]:
        return self._function("lay_out")(draft, specs, metadata)  # type: ignore[no-any-return]

    def export(
        self, draft: Draft, arrays: Mapping[str, StoredArray], metadata: Mapping[str, str]
    ) -> None:
        self._function("export")(draft, arrays, metadata)

    def check(self, specs: Mapping[str, Spec]) -> None:
        self._function("check")(specs)

    def _function(self, name: str) -> Callable[..., Any]:
        module = importlib.import_module(f"{__name__}.{self.module}")
        return getattr(module, name)  # type: ignore[no-any-return]


def _in_numpy(dtype: DType) -> bool:
    return dtype.in_numpy


_BIN_TYPES = {
    ".fbin": "float32",
    ".u8bin": "uint8",
    ".i8bin": "int8",
    ".ibin": "int32",
    ".f16bin": "float16",
    ".hbin": "float16",
    ".u64bin": "uint64",
    ".dbin": "float64",
    ".bin": None,
}
_VECS_TYPES = {".fvecs": "float32", ".ivecs": "int32", ".bvecs": "uint8", ".hvecs": "float16"}
_TEXT_SUFFIXES = dict.fromkeys((".csv", ".tsv", ".txt"))
IDX_TYPES = {8: "uint8", 9: "int8", 11: "int16", 12: "int32", 13: "float32", 14: "float64"}
# The two arrays that a DiskANN file can hold together.
GROUND_TRUTH = ("neighbors", "distances")

DISKANN = Format("DiskANN", "diskann", _BIN_TYPES, is_table=True, takes_type=True)
TEXT = Format("text", "text", _TEXT_SUFFIXES, is_table=True, takes_type=True, is_exported=True)
SAFETENSORS = Format(
    "safetensors",
    "safetensors",
    {".safetensors": None},
    has_names=True,
    has_room_for_scales=True,
    has_metadata=True,
)
FORMATS = (
    DISKANN,
    Format(
        "TEXMEX",
        "texmex",
        _VECS_TYPES,
        lambda t: not t.is_packed,
        is_table=True,
        takes_type=True,
    ),
    SAFETENSORS,
    Format("NumPy", "npy", {".npy": None}, _in_numpy),
    Format("NumPy archive", "npz", {".npz": None}, _in_numpy, has_names=True, is_exported=True),
    Format(
        "HDF5", "hdf5", {".hdf5": None, ".h5": None}, _in_numpy, has_names=True, has_metadata=True
    ),
    Format(
        "Parquet",
        "parquet",
        {".parquet": None},
        _in_numpy,
        is_table=True,
        has_names=True,
        is_exported=True,
    ),
    TEXT,
    Format("IDX", "idx", {".idx": None, "-ubyte": None}, lambda t: t.name in IDX_TYPES.values()),
    Format("raw", "raw", {".raw": None}, takes_type=True),
    Format(
        "C header",
        "c_header",
        {".h": None},
        has_names=True,
        has_room_for_scales=True,
        has_metadata=True,
        is_exported=True,
    ),
)

_FILE_NAME = re.compile(r"(?P<core>.*?)(\.crop_nb_(?P<crop>\d+))?(?P<gzip>\.gz)?", re.DOTALL)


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

    @classmethod
    def of(cls, path: Path) -> FileName:
        if name := cls.by_suffix(path):
            return name
        if "." not in path.name.removesuffix(".gz"):  # as ground-truth files are published
            return cls(DISKANN, "", None, None, path.suffix == ".gz")
        known = " ".join(suffix for row in FORMATS for suffix in row.suffixes)
        raise Error(f"{path}: the suffix must name a format. Use one of {known}")

    @classmethod
    def by_suffix(cls, path: Path) -> FileName | None:
        parts = _FILE_NAME.fullmatch(path.name.lower())
        assert parts is not None
        crop, is_gzipped = int(parts["crop"]) if parts["crop"] else None, bool(parts["gzip"])
        for row in FORMATS:
            for suffix, dtype in row.suffixes.items():
                if parts["core"].endswith(suffix):
                    return cls(row, suffix, DTYPES[dtype] if dtype else None, crop, is_gzipped)
        return None
