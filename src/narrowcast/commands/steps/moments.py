"""The range, mean, deviation and counts of each tensor in a file."""

import functools
import itertools
from collections.abc import Mapping

from narrowcast.comparison.statistics import Moments, Statistics, first_finite, measure
from narrowcast.drivers.threads import Driver, Pass
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import covering

__all__ = ["Statistics", "pivot_of", "statistics"]


def statistics(tensors: Mapping[str, StoredTensor], driver: Driver) -> dict[str, Statistics]:
    """Those of the real values, if a tensor has scales."""
    passes = [
        Pass(
            functools.partial(_measure, each, pivot_of(each)), each.chunks(), each.codes.seek_points
        )
        for each in tensors.values()
    ]
    results = zip(tensors, driver.run("Measuring", passes), strict=True)
    return {name: moments.statistics() if moments else Statistics() for name, moments in results}


def _measure(tensor: StoredTensor, pivot: float, chunk: Chunk, scratch: Scratch) -> Moments:
    return measure(tensor.read(chunk, scratch), pivot)


def pivot_of(tensor: StoredTensor) -> float:
    """The first finite value. That is nearly always the first value, which is cheap to read."""
    first, scratch = [covering(tensor.shape, 0, 1)] if tensor.codes.size else [], Scratch()
    for chunk in itertools.chain(first, tensor.chunks()):
        if (value := first_finite(tensor.read(chunk, scratch))) is not None:
            return value
        scratch.recycle()
    return 0
