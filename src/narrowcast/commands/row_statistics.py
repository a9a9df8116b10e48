"""The statistics of a matrix's values and of its rows' lengths, in one pass."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from narrowcast.commands.steps.moments import pivot_of
from narrowcast.comparison.statistics import Moments, Statistics, measure
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.dtypes import work_dtype
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.quantization.centering import as_floats
from narrowcast.quantization.normalizing import row_lengths


@dataclass(frozen=True)
class RowStatistics:
    """The lengths are Euclidean, and of the finite rows. They are None if there are none."""

    min_length: float | None
    max_length: float | None
    mean_length: float | None
    zero_rows: int
    nan_rows: int
    """Those that hold any NaN."""
    inf_rows: int


class _MatrixMoments(NamedTuple):
    values: Moments
    lengths: Moments
    shortest: float
    """Apart, since the range of `lengths` takes in its pivot, 0."""

    def __add__(self, other: _MatrixMoments) -> _MatrixMoments:  # type: ignore[override]
        return _MatrixMoments(
            self.values + other.values,
            self.lengths + other.lengths,
            min(self.shortest, other.shortest),
        )


def row_statistics(
    matrices: Mapping[str, StoredTensor], driver: Driver
) -> dict[str, tuple[Statistics, RowStatistics]]:
    """None of the matrices may be empty."""
    passes = [
        Pass(
            functools.partial(_measure, each, pivot_of(each)),
            each.chunks(work_dtype(each.real_dtype).bits, whole_rows=True),
            each.codes.seek_points,
        )
        for each in matrices.values()
    ]
    found = {}
    for name, both in zip(matrices, driver.run("Measuring", passes), strict=True):
        assert both is not None
        rows = both.lengths.statistics()
        least = None if rows.min is None else both.shortest
        lengths = RowStatistics(least, rows.max, rows.mean, rows.zeros, rows.nan, rows.inf)
        found[name] = both.values.statistics(), lengths
    return found


def _measure(tensor: StoredTensor, pivot: float, chunk: Chunk, scratch: Scratch) -> _MatrixMoments:
    values = tensor.read(chunk, scratch)
    rows = as_floats(values, scratch.operand(work_dtype(tensor.real_dtype), chunk.shape))
    lengths = row_lengths(Operand.of(rows))
    shortest = float(np.fmin.reduce(lengths, initial=np.inf))
    return _MatrixMoments(measure(values, pivot), measure(Operand.of(lengths), 0), shortest)
