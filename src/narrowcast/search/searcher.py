"""A search: the queries and their heaps, which take in the base a piece at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.errors import Error
from narrowcast.jit import current_target
from narrowcast.jit.job import threads_for
from narrowcast.operand.operand import Operand
from narrowcast.search.copies import rows_worth_searching
from narrowcast.search.direct import TASK_QUERIES, Pairs, VectorRows, offer_all
from narrowcast.search.frames import Cloud
from narrowcast.search.heaps import Heaps
from narrowcast.search.ledger import Ledger
from narrowcast.search.metrics import HAMMING, Metric
from narrowcast.search.screener import Screener, Sweep
from narrowcast.search.screening import Effort
from narrowcast.search.screens import screens_for
from narrowcast.search.slabs import Groups
from narrowcast.search.vectors import Question, check_rows, windows

# For so few queries, coding the base takes longer than all the exact distances do.
_FEW_QUERIES = 8
# Fewer products than this take less time than coding the queries does.
_FEW_PRODUCTS = 1 << 22
# From this many on, a look for copies in the base adds under 1% to the time.
_MANY_PRODUCTS = 1 << 29
# A direct job of this many products is over soon enough for Ctrl-C and for a progress bar.
_DIRECT_PRODUCTS = 1 << 30
# The heaps of further stripes may take this many entries in all.
_SPARE_ENTRIES = 8 << 20


class Neighbors(NamedTuple):
    """For each query a row of k, nearest first."""

    ids: NDArray[np.int64]
    distances: NDArray[np.float64]
    """Squared for l2, the product for dot, 1 less the cosine, or the count of unequal bits."""


def search_part(question: Question, part: Operand, first_id: int = 0) -> Neighbors:
    """The k nearest in a part of the base that starts at `first_id`, or all if it has fewer."""
    search = Search(question._replace(k=min(question.k, part.shape[0])), part.shape[0])
    search.add(part, first_id)
    return search.result()


def merged(metric: Metric, k: int, *parts: Neighbors) -> Neighbors:
    """The `k` nearest, from those of some parts of a base."""
    ids, distances = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    order = np.lexsort((ids, metric.reported(distances)))[:, :k]
    return Neighbors(np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1))


class Search:
    """`add` each part of a base of `count` vectors, in any order, and then take the `result`."""

    def __init__(self, question: Question, count: int) -> None:
        self._question, (self._queries, k, metric, _, _) = question, question
        self._metric = metric
        asked, width = self._queries.shape
        products = asked * count * width
        self._heaps = Heaps.empty(_stripes(asked, k, threads_for(products / 16)), asked, k)
        pays = asked > _FEW_QUERIES and count > 4 * k and products > _FEW_PRODUCTS
        self._screens = screens_for(current_target(), metric, width) if pays else []
        self._screeners: dict[int, Screener] = {}
        self._ledger = Ledger(self._screens, width, asked * k)
        self._aside: Neighbors | None = None
        """The nearest in those parts that did not go through the heaps."""

    def add(
        self, base: Operand, first_id: int = 0, advance: Callable[[int], None] = lambda rows: None
    ) -> None:
        """`advance` is told of each number of rows that are done."""
        for first, rows in windows(base, self._metric) if len(self._queries) else ():
            if len(self._queries) * rows.size > _MANY_PRODUCTS and self._add_few(
                rows, first_id + first
            ):
                advance(len(rows))
                continue
            pairs = Pairs(
                VectorRows.of(rows), first_id + first, VectorRows.of(self._queries), self._heaps
            )
            if self._screened(pairs, advance) if self._screens else self._direct(pairs, advance):
                check_rows(self._question.queries_name, self._queries, self._metric)
                check_rows(self._question.base_name, rows, self._metric, pairs.first_id)
                raise AssertionError("A distance is not finite, though both vectors are in range.")

    def result(self) -> Neighbors:
        ids, distances = self._heaps.drained()
        found = Neighbors(ids, self._metric.reported(distances))
        return merged(self._metric, self._question.k, found, self._aside) if self._aside else found

    def _add_few(self, rows: NDArray[Any], first_id: int) -> bool:
        """If most rows are copies, search the others on their own, and return True."""
        if not self._screens or (kept := rows_worth_searching(rows, self._question.k)) is None:
            return False
        try:
            ids, distances = search_part(self._question, Operand.of(rows[kept]))
        except Error:  # The search of all the rows refuses the same row, by its true number.
            return False
        parts = filter(None, (self._aside, Neighbors(first_id + kept[ids], distances)))
        self._aside = merged(self._metric, self._question.k, *parts)
        return True

    def _direct(self, pairs: Pairs, advance: Callable[[int], None]) -> bool:
        """This and `_screened` stop, and return True, at a distance that is not finite."""
        rows, step = pairs.base.first, max(_DIRECT_PRODUCTS // self._queries.size, 64)
        for first in range(0, len(rows), step):
            if self._offer_all(pairs, slice(first, first + step)):
                return True
            advance(min(step, len(rows) - first))
        return False

    def _offer_all(self, pairs: Pairs, rows: slice) -> bool:
        base, queries = VectorRows.of(pairs.base.first[rows]), self._direct_queries
        return offer_all(
            Pairs(base, pairs.first_id + rows.start, queries, pairs.heaps), self._metric
        )

    def _screened(self, pairs: Pairs, advance: Callable[[int], None]) -> bool:
        groups, left = Groups.scattered(pairs.base.length, pairs.base.width), pairs.base.length
        sweeps: dict[int, Sweep] = {}
        for visits in groups.slabs():
            level = self._ledger.level
            if level == len(self._screens):
                has_fault = any(self._offer_all(pairs, groups.rows_of(each)) for each in visits)
                effort = Effort(0, 0)
            else:
                if level not in sweeps:
                    sweeps[level] = Sweep(self._screener(level, pairs.base.first), pairs, groups)
                has_fault, effort = sweeps[level].screen(visits), sweeps[level].effort
            if has_fault:
                return True
            rows = min(len(visits) * groups.rows, left)
            self._ledger.enter(level, rows * len(self._queries), effort)
            left -= rows
            advance(rows)
        return any(sweep.settle() for sweep in sweeps.values())

    def _screener(self, level: int, rows: NDArray[Any]) -> Screener:
        """Rows that lie apart from the queries get a frame, and so a screener, of their own."""
        screen, asking, base = self._screens[level], self._cloud, Cloud(rows, self._metric)
        is_apart = not screen.base_codes.is_for_gaps and base.is_apart_from(asking)
        if is_apart or level not in self._screeners:
            frames = asking.frames((base if is_apart else asking).middle)
            screener = Screener(screen, self._metric, self._queries, frames, self._heaps)
            return screener if is_apart else self._screeners.setdefault(level, screener)
        return self._screeners[level]

    @functools.cached_property
    def _cloud(self) -> Cloud:
        return Cloud(self._queries, self._metric)

    @functools.cached_property
    def _direct_queries(self) -> VectorRows:
        """Widened once, and not for each row."""
        is_bits = self._metric is HAMMING
        return VectorRows.of(
            self._queries if is_bits else self._queries.astype(np.float64, copy=False)
        )


def _stripes(queries: int, k: int, threads: int) -> int:
    """Enough to give each thread an equal number of tasks, unless there are many tasks anyway."""
    tasks = -(-queries // TASK_QUERIES)
    wanted = 1 if tasks >= 4 * threads else threads // math.gcd(threads, tasks)
    return min(wanted, 1 + _SPARE_ENTRIES // max(queries * k, 1))
