"""The neighbours in a Dask array. Each band of rows is searched alone, and the results merge."""

import functools
from typing import Any

import dask

from narrowcast.drivers.dask_arrays import MERGED_AT_ONCE
from narrowcast.search.searcher import Neighbors, merged, search_part
from narrowcast.search.vectors import Question
from narrowcast.tensor import as_operand


def neighbors(base: Any, question: Question) -> Neighbors:
    """Search at once."""
    bands = base.rechunk({1: -1})
    # Dask would take the fields of a named tuple apart, and send the queries with every task.
    search = dask.delayed(functools.partial(_search_band, question), traverse=False)
    parts, first_id = [], 0
    for rows, band in zip(bands.chunks[0], bands.to_delayed().flat, strict=True):
        if rows:
            parts.append(dask.delayed(_apply)(search, band, first_id))
        first_id += rows
    merge = dask.delayed(functools.partial(merged, question.metric, question.k))
    while len(parts) > 1:
        groups = range(0, len(parts), MERGED_AT_ONCE)
        parts = [merge(*parts[at : at + MERGED_AT_ONCE]) for at in groups]
    return Neighbors(*parts[0].compute())


def _apply(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def _search_band(question: Question, band: Any, first_id: int) -> Neighbors:
    return search_part(question, as_operand(band, "base"), int(first_id))
