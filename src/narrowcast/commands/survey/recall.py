"""What a format does to an exact nearest-neighbour search."""

from __future__ import annotations

import math
import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.operand.operand import Operand
from narrowcast.quantization.normalizing import normalize_rows
from narrowcast.search.metrics import metric_named
from narrowcast.search.searcher import Neighbors, search_part
from narrowcast.search.vectors import Question

METRICS = ("l2", "cosine", "dot", "ip", "none")
NEIGHBOURS = 10
# How many of an index's answers are put in order again, by the original vectors.
RESCORED = 100
# With 5,000 neighbours to find, a recall of 0.9 is good to about 0.01.
QUERIES = 500


class Recalls(NamedTuple):
    """The share of right answers for each query."""

    raw: NDArray[np.float64]
    rescored: NDArray[np.float64]

    @property
    def noise(self) -> float:
        return _noise(self.raw)

    def beats(self, other: Recalls) -> bool:
        """Both had the same queries, so what counts is the noise of the differences."""
        gains = self.raw - other.raw
        return bool(gains.mean() > _noise(gains))


def _noise(samples: NDArray[np.float64]) -> float:
    """Two standard errors of the mean."""
    return float(2 * samples.std(ddof=1) / math.sqrt(len(samples))) if len(samples) > 1 else 1


class RecallProbe:
    """The true neighbours of some queries, against which a search of their codes is scored."""

    def __init__(
        self,
        base: NDArray[Any],
        queries: NDArray[Any],
        metric: str,
        seed: int,
        own_rows: NDArray[np.int64] | None = None,
    ) -> None:
        """`own_rows` says where the queries lie in the base, if they do. None may find itself."""
        # Narrow codes tie often, and an index breaks ties by chance. The search does so by row.
        chance = random.Random(seed)
        self._order = np.argsort([chance.random() for _ in base])
        self._own_rows = own_rows
        self._is_right = np.zeros((len(queries), len(base)), bool)
        # Data has duplicates. Whatever is as near as the tenth is a right answer.
        left, k = np.arange(len(queries)), NEIGHBOURS + 1
        while len(left):
            ids, distances = self._search(base, queries, metric, k, left)
            is_tied = distances == distances[:, NEIGHBOURS - 1, None]
            is_tied[:, :NEIGHBOURS] = True
            self._is_right[left[:, None], ids] = is_tied
            left, k = left[is_tied[:, -1] & (k < len(base))], 12 * k

    def recalls(self, base: NDArray[Any], queries: NDArray[Any], metric: str) -> Recalls:
        """Those of a search by `metric`, in which these rows stand for the original ones."""
        numbers = np.arange(len(queries))
        ids = self._search(base, queries, metric, RESCORED, numbers).ids
        is_right = self._is_right[numbers[:, None], ids]
        rescored = np.minimum(is_right.sum(axis=1), NEIGHBOURS) / NEIGHBOURS
        return Recalls(is_right[:, :NEIGHBOURS].mean(axis=1), rescored)

    def _search(
        self, base: NDArray[Any], queries: NDArray[Any], metric: str, k: int, numbers: NDArray[Any]
    ) -> Neighbors:
        base, queries = _conditioned(base[self._order], queries[numbers], metric)
        k = min(k + (self._own_rows is not None), len(base))
        measure = metric_named("dot" if metric == "cosine" else metric)
        ids, distances = search_part(Question(queries, k, measure, "", ""), Operand.of(base))
        ids = self._order[ids]
        if self._own_rows is None:
            return Neighbors(ids, distances)
        others = np.argsort(ids == self._own_rows[numbers, None], axis=1, kind="stable")[:, :-1]
        return Neighbors(
            np.take_along_axis(ids, others, 1), np.take_along_axis(distances, others, 1)
        )


def _conditioned(base: NDArray[Any], queries: NDArray[Any], metric: str) -> list[NDArray[Any]]:
    """In range for the search. Under cosine of length 1, where a zero vector stays zero."""
    sides = [base, queries]
    if base.dtype == np.float64:
        exponent = int(np.frexp(max(abs(each).max() for each in sides))[1])
        sides = [np.ldexp(each, -exponent) for each in sides]
    return list(map(unit_rows, sides)) if metric == "cosine" else sides


def unit_rows(rows: NDArray[Any]) -> NDArray[Any]:
    result = np.empty(rows.shape, np.result_type(rows, np.float32))
    normalize_rows(Operand.of(rows), Operand.of(result))
    return result
