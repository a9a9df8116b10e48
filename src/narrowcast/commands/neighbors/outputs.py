"""What each kind of output holds, in the types and the units that its own readers expect."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.neighbors.streaming import row_chunks
from narrowcast.drivers.threads import Pass
from narrowcast.dtypes import (
    BINARY,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT8,
    UINT32,
    DType,
    work_dtype,
)
from narrowcast.errors import Error
from narrowcast.files.arrays import UNNAMED, Spec, StoredArray
from narrowcast.files.formats import DISKANN, FileName, Metadata
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.writer import output_name
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import rows_of
from narrowcast.operand.operand import Operand
from narrowcast.search.metrics import BENCHMARK_NAMES, HAMMING, Metric
from narrowcast.search.searcher import Neighbors
from narrowcast.search.vectors import SearchSide, as_rows
from narrowcast.walk.transfer import transfer


@dataclass(frozen=True)
class Contents:
    """One file to write."""

    path: Path
    truth: Mapping[str, Spec] = field(default_factory=dict)
    vectors: Mapping[str, tuple[Spec, StoredArray]] = field(default_factory=dict)
    """Each as it is written, and as it is read."""
    metadata: Metadata = field(default_factory=dict)

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: spec for name, (spec, _) in self.vectors.items()} | dict(self.truth)


def plan_files(
    path: Path, base: StoredArray, queries: StoredArray, k: int, metric: Metric, *, is_split: bool
) -> list[Contents]:
    """The output, and after it any files for a split that it has no room for."""
    name, shape = output_name(path), (queries.shape[0], k)
    truth = {each: Spec(shape, dtype) for each, dtype in _truth_types(path, name).items()}
    if base.shape[0] - 1 > (ids := truth["neighbors"].dtype).max:
        raise Error(f"{path}: its {ids} ids cannot count {base.shape[0]:,} vectors. Write .npz.")
    sides = {"train": base, "test": queries}
    if _is_ann_benchmarks(name):
        return [_ann_benchmarks(path, truth, sides, metric)]
    if not is_split:
        return [Contents(path, truth)]
    if name.format.has_names and not name.format.is_table:
        return [Contents(path, truth, {each: _plain(array, name) for each, array in sides.items()})]
    return [Contents(path, truth), _beside(path, "base", base), _beside(path, "query", queries)]


def _is_ann_benchmarks(name: FileName) -> bool:
    return name.format.module == "hdf5"


def _truth_types(path: Path, name: FileName) -> dict[str, DType]:
    if name.format is DISKANN and name.dtype is None:
        return {"neighbors": UINT32, "distances": FLOAT32}
    if name.format.has_names:
        return {"neighbors": INT64, "distances": FLOAT64}
    if name.dtype and not (name.dtype.is_integer and name.dtype.bits >= 32):
        raise Error(
            f"{path}: a {name.suffix} file holds {name.dtype}, which cannot be ids. "
            "Write .bin for DiskANN's truth file, or .ivecs, .ibin, .npz or .hdf5."
        )
    return {"neighbors": name.dtype or INT64}


def _ann_benchmarks(
    path: Path, truth: Mapping[str, Spec], sides: Mapping[str, StoredArray], metric: Metric
) -> Contents:
    """Its points are floats, or a boolean for each bit."""
    base, is_bits = sides["train"], metric is HAMMING
    width = SearchSide("", base.shape, base.dtype).coordinates(metric)
    dtype = BOOL if is_bits else work_dtype(*(array.dtype for array in sides.values()))
    vectors = {name: (Spec((each.shape[0], width), dtype), each) for name, each in sides.items()}
    metadata = {
        "type": "dense",
        "distance": BENCHMARK_NAMES[metric.name],
        "dimension": width,
        "point_type": "bit" if is_bits else "float",
    }
    return Contents(path, truth, vectors, metadata)


def _plain(array: StoredArray, name: FileName) -> tuple[Spec, StoredArray]:
    """In its own type, unless the format cannot name that."""
    is_named = array.dtype is BINARY or name.format.holds(array.dtype)
    return Spec(array.shape, array.dtype if is_named else work_dtype(array.dtype)), array


def _beside(path: Path, role: str, array: StoredArray) -> Contents:
    """In the output's own format, if that has a suffix for the type."""
    name, stored = output_name(path), UINT8 if array.dtype is BINARY else array.dtype
    suffixes = (suffix for suffix, dtype in name.format.suffixes.items() if dtype == stored.name)
    beside = path.with_name(f"{path.stem}.{role}{next(suffixes, '.npy')}")
    return Contents(beside, vectors={UNNAMED: _plain(array, output_name(beside))})


def copy_pass(array: StoredArray, slot: Slot) -> Pass[None]:
    work = functools.partial(_copy_rows, array, slot)
    return Pass(work, row_chunks(array), array.seek_points, [slot.draft.path])


def _copy_rows(array: StoredArray, slot: Slot, chunk: Chunk, scratch: Scratch) -> None:
    rows = array.read(chunk, scratch)
    if slot.spec.dtype is BOOL:
        bits = np.unpackbits(as_rows(rows, HAMMING), axis=1, count=slot.spec.shape[1])
        rows = Operand.of(bits.view(np.bool_))
    with slot.filling(rows_of(slot.spec.shape, chunk.ranges[0]), scratch) as written:
        transfer(rows, written, is_fresh=True)


def write_truth(
    path: Path, slots: Mapping[str, Slot], found: Neighbors, metric: Metric, coordinates: int
) -> None:
    distances = _in_own_units(output_name(path), found.distances, metric, coordinates)
    for name, values in (("neighbors", found.ids), ("distances", distances)):
        if name in slots:
            with slots[name].filling(Chunk.of(values.shape), Scratch()) as written:
                transfer(Operand.of(values), written, is_fresh=True)


def _in_own_units(
    name: FileName, distances: NDArray[Any], metric: Metric, coordinates: int
) -> NDArray[Any]:
    if _is_ann_benchmarks(name):
        if metric.name == "l2":
            return np.asarray(np.sqrt(distances))
        return distances / coordinates if metric is HAMMING else metric.reported(distances)
    # DiskANN's cosine is the squared gap between vectors of length 1.
    return 2 * distances if name.format is DISKANN and metric.is_angular else distances
