"""A screen that is ready for one set of queries, and its run over some rows of the base."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import Job, current_target
from narrowcast.jit.records import unpacker
from narrowcast.product.microkernel import Product
from narrowcast.product.workspace import round_up
from narrowcast.search.direct import Pairs, offer_pair
from narrowcast.search.frames import CodingFrame, CodingFrames, sample_of
from narrowcast.search.heaps import Heaps
from narrowcast.search.metrics import Metric
from narrowcast.search.screening import (
    BLOCK_TILES,
    Columns,
    Effort,
    ListHits,
    ScreenPlan,
    Waiting,
    screen_panel,
    settle_query,
)
from narrowcast.search.screens import Screen
from narrowcast.search.slabs import Coder, Groups

# A longer list lets more pairs wait for a limit that rules them out. This bounds all the lists.
_WAITING_PAIRS = 8 << 20
_read_effort = unpacker(Effort)


def _waiting_lists(heaps: Heaps) -> Waiting:
    lists = heaps.stripes * heaps.queries
    room = max(min(32 * heaps.k + 256, _WAITING_PAIRS // lists), 8)
    room += 8 - room % 16  # Lists that are an odd number of lines apart share the cache evenly.
    return Waiting(np.empty((lists, room), np.int64), np.zeros(lists, np.int64), room)


class Screener:
    """The queries, coded and packed."""

    def __init__(
        self,
        screen: Screen,
        metric: Metric,
        queries: NDArray[Any],
        frames: CodingFrames,
        heaps: Heaps,
    ) -> None:
        self.screen, self.metric, self.waiting = screen, metric, _waiting_lists(heaps)
        self.tile = screen.tile(len(queries), current_target())
        _, sampled = self._coded(sample_of(queries), frames.queries)
        # A query at the centre is all error, and says nothing of the others.
        errors = np.sort(sampled["relative_error"][sampled["relative_error"] < 0.5])
        balance = errors[len(errors) // 2] if len(errors) else 2**-7
        self.frame = frames.base._replace(balance=balance)
        codes, terms = self._coded(queries, frames.queries._replace(balance=balance))
        panels, bias = screen.pack(self.tile, codes)
        self.columns = self._columns(panels, bias, terms, frames.constant)
        self.product = Product.of(
            self.tile,
            [0],
            screen.words(queries.shape[1]),
            BLOCK_TILES * self.tile.rows,
            ListHits(has_bias=bias is not None),
            screen.format,
        )

    def _coded(
        self, queries: NDArray[Any], frame: CodingFrame
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        groups, dot = Groups.in_order(len(queries), queries.shape[1]), self.screen.dot
        coder = Coder(queries, self.metric, self.screen.query_codes, frame, groups)
        coder.code(range(groups.total))
        codes = coder.codes.view(f"{'f' if dot.weights.is_float else 'i'}{dot.weights.bytes}")
        used = self.screen.words(queries.shape[1]) * dot.depth
        return codes[: len(queries), :used], coder.terms[: len(queries)]

    def _columns(
        self, panels: Any, bias: NDArray[Any] | None, terms: NDArray[Any], constant: float
    ) -> Columns:
        def padded(values: NDArray[Any]) -> NDArray[Any]:
            table = np.ones(round_up(len(values), self.tile.width), values.dtype)
            table[: len(values)] = values
            return table

        inverses = 1 / terms["scale"]
        offsets = terms["exact_offset"] + (constant if math.isfinite(constant) else -math.inf)
        inverses, radii, offsets = map(padded, (inverses, terms["radius"] * inverses, offsets))
        factor = self.metric.factor * self.frame.unit**2
        return Columns(
            panels, 0 if bias is None else padded(bias), inverses, radii, offsets, factor
        )


class Sweep:
    """One screen's jobs over the rows of `pairs`. Each returns whether a distance is not finite."""

    def __init__(self, screener: Screener, pairs: Pairs, groups: Groups) -> None:
        metric, screen, tile = screener.metric, screener.screen, screener.tile
        coder = Coder(pairs.base.first, metric, screen.base_codes, screener.frame, groups)
        self._coder, self._effort = coder, np.zeros(len(Effort._fields), np.int64)
        plan = ScreenPlan(
            pairs,
            offer_pair.address(types=pairs.types(metric)),
            screener.columns,
            screener.waiting,
            self._effort,
            screener.product,
            coder.codes,
            np.arange(len(coder.codes), dtype=np.int64) * coder.codes.strides[0],
            coder.terms,
        )
        stripes, queries, stored = pairs.heaps.stripes, pairs.heaps.queries, pairs.base.type
        products = len(coder.codes) * queries * pairs.base.width
        address = screen_panel.address(tile=tile, stored=stored)
        self._screen = Job(address, plan, stripes * -(-queries // tile.width), products / 300)
        work = queries * pairs.heaps.k * pairs.base.width
        self._settle = Job(settle_query.address(stored=stored), plan, stripes * queries, work)

    def screen(self, visits: range) -> bool:
        self._effort[:] = 0
        return bool(self._screen.run(self._coder.code(visits)))

    def settle(self) -> bool:
        return bool(self._settle.run())

    @property
    def effort(self) -> Effort:
        """That of the last slab."""
        return _read_effort(self._effort)
