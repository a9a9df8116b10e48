"""Cutting a convolution into boxes: a short search, by the estimated time on all the threads.

Boxes that are too small re-read the weights and their neighbours' pixels. Boxes that are too large
leave the caches, and leave threads idle at the end. Where the weights outweigh the pixels, as in
a network's last layers, it pays to cut the filters instead.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from narrowcast.convolution.engine.method import Work
from narrowcast.convolution.engine.staging import Staging
from narrowcast.jit import get_num_threads
from narrowcast.layout import Shape
from narrowcast.product.workspace import round_up

# Finding a box, calling its kernels and starting their loops on cold lines.
_BOX_CYCLES = 900
# Threads do not finish together: the last one is late by about this much of a box.
_STRAGGLING = 0.08
# Waking the other threads, and waiting for them.
_SHARING_CYCLES = 5_000
# Reading the input, as far as the arithmetic does not hide it.
_READ_BYTES_A_CYCLE = 48
# Cores that write different channels of a pixel take lines from each other as they fetch ahead.
_SHARED_PIXEL_CYCLES = 30
_MOST_PIXELS = 4096
# Each size of box that is tried is this many times the next.
_RUNG = 1.5


class Split(NamedTuple):
    """How many parts each axis is cut into."""

    parts: Shape
    group_parts: int
    panel_parts: int

    @property
    def tasks(self) -> int:
        return math.prod(self.parts) * self.group_parts * self.panel_parts


class Schedule:
    """The cheapest split that was found, and its `cycles` from start to finish."""

    def __init__(self, staging: Staging) -> None:
        self.staging, self._method, self._threads = staging, staging.method, get_num_threads()
        sides = zip(staging.axes, self._method.tile, strict=True)
        self.tiles = [-(-axis.outputs // side) for axis, side in sides]
        self.cycles, self.split = self._search()

    def largest(self, split: Split) -> Work:
        channels = self._method.channels
        sizes = zip(self.tiles, split.parts, self._method.tile, strict=True)
        counts = tuple([-(-tiles // parts) * side for tiles, parts, side in sizes])
        groups = -(-channels.groups // split.group_parts)
        return Work(counts, groups, -(-channels.panels // split.panel_parts))

    def _search(self) -> tuple[float, Split]:
        """Try three sizes of box with each way to cut the channels, then go downhill by size."""
        most = min(math.prod(self.tiles), -(-_MOST_PIXELS // math.prod(self._method.tile)))
        sizes = _ladder(most, _RUNG)
        cycles = functools.cache(self._cycles)

        def best(rung: int, channel_parts: tuple[int, int]) -> tuple[float, Split, int]:
            splits = {Split(parts, *channel_parts) for parts in self._pixel_parts(sizes[rung])}
            return min((cycles(split), split, rung) for split in splits)

        seeds = {min(rung, len(sizes) - 1) for rung in (0, 3, 7)}
        found = min(best(rung, parts) for rung in seeds for parts in self._channel_parts())
        while True:
            _, split, rung = found
            nearby = range(max(rung - 2, 0), min(rung + 3, len(sizes)))
            if (better := min(best(each, split[1:]) for each in nearby)) == found:
                return found[:2]
            found = better

    def _channel_parts(self) -> set[tuple[int, int]]:
        """A box holds some whole groups, or some panels of one group."""
        groups, panels = self._method.channels.groups, self._method.channels.panels
        parts = {(groups, min(n, panels)) for n in (*_ladder(self._threads, 2), 2 * self._threads)}
        if self._method.takes_many_groups:
            parts |= {(min(n, groups), 1) for n in (*_ladder(groups, 3), self._threads)}
        return parts

    def _pixel_parts(self, tiles: int) -> Iterator[Shape]:
        """For boxes of about `tiles` tiles: whole rows, and as near square as they can be."""
        *_, rows, columns = self.tiles
        for width in {tiles, max(math.isqrt(tiles), tiles // rows)}:
            parts, room = [-(-columns // width)], tiles
            for axis in (2, 1, 0):
                room //= -(-self.tiles[axis + 1] // parts[0])
                parts.insert(0, -(-self.tiles[axis] // room))
            yield tuple(parts)
            if math.prod(parts) < 8 * self._threads:  # Few boxes should be shared out evenly.
                axis = next(
                    (axis for axis, count in enumerate(parts) if count > 1), 2 + (rows == 1)
                )
                parts[axis] = min(round_up(parts[axis], self._threads), self.tiles[axis])
                yield tuple(parts)

    def _cycles(self, split: Split) -> float:
        method, work, tasks = self._method, self.largest(split), split.tasks
        pixels, channels = work.pixels, method.channels
        box = method.cycles(work) * self.staging.live_share
        box += self.staging.cycles(work) + _BOX_CYCLES
        box += (
            pixels * work.groups * channels.inputs * method.dot.inputs.bytes / _READ_BYTES_A_CYCLE
        )
        if split.group_parts * split.panel_parts > 1 and not self.staging.destination.is_planar:
            box += pixels * _SHARED_PIXEL_CYCLES
        # Only the largest box was costed, and the mean one is this much of it.
        whole = math.prod(self.tiles) * math.prod(method.tile) * channels.groups * channels.panels
        fullness = whole / (tasks * pixels * work.groups * work.panels)
        if min(tasks, self._threads) == 1:
            return box * tasks * fullness
        turns = -(-tasks // self._threads)
        return box * (1 + (turns - 1) * fullness + _STRAGGLING) + _SHARING_CYCLES


def _ladder(top: int, ratio: float) -> list[int]:
    """Whole numbers from `top` down to 1, each about `ratio` times the next."""
    rungs = range(math.ceil(math.log(top, ratio)) + 1)
    return sorted({1, *(math.ceil(top / ratio**rung) for rung in rungs)}, reverse=True)
