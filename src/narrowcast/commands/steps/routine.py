"""All that happens to a tensor that is one chunk, as native jobs that a whole stack can share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.tally import Tally
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.jit import Job, plan_cache
from narrowcast.jit.pipeline import BufferView, Pipeline
from narrowcast.operand.form import Form
from narrowcast.walk.transfer import plan_transfer
from narrowcast.walk.transfer_kernel import Rules

if TYPE_CHECKING:
    from narrowcast.comparison.noise import Noise
    from narrowcast.quantization.methods import Method

# The buffers of a stack's job. Those of the destination's codes and scales come last.
_NOTHING, _KEYS, _COUNTS, _NOISE, _SOURCE, _DESTINATION = range(6)


class Stack(NamedTuple):
    """What a routine made of some tensors."""

    parts: Sequence[Bytes]
    """The codes and then any scales, each with a row for each tensor."""
    tallies: Sequence[Tally]
    noises: Sequence[Noise | None]


class Routine(NamedTuple):
    """A copy, a cast under `rules`, or with a `method` a quantization. It pickles."""

    source: Form
    destination: Form
    rules: Rules | None = None
    method: Method | None = None

    def run(self, sources: Bytes, scratch: Scratch) -> Stack | None:
        """Work on each row of `sources`, which holds one tensor. None if a value is refused."""
        count = len(sources)
        if self.rules is None:
            return Stack([sources], [Tally()] * count, [None] * count)
        job, sizes = _plan(self, count)
        keys, counts, sums = (np.zeros((count, size), np.uint8) for size in sizes[_KEYS:_SOURCE])
        parts = [scratch.take(count * size).reshape(count, size) for size in sizes[_DESTINATION:]]
        parts[0][:, -1] = 0  # Packed values may leave bits of it unused.
        if job.run(0, keys, counts, sums, sources, *parts):
            return None
        tallies = list(map(Tally._make, counts.view(np.int64).tolist()))
        noises = _noises(sums.view(np.int64)) if self.method else [None] * count
        return Stack(parts, tallies, noises)


def _noises(records: NDArray[np.int64]) -> Sequence[Noise | None]:
    from narrowcast.comparison.noise import Noise

    return list(map(Noise.of, records))


@plan_cache
def _plan(routine: Routine, count: int) -> tuple[Pipeline, list[int]]:
    """The job for a stack of `count`, and the bytes that one tensor has in each buffer."""
    source, destination, rules, method = routine
    assert rules is not None
    sizes = [0, 0, 8 * len(Tally._fields), 0]
    sizes += [form.dtype.nbytes(form.size) for form in (source, *destination.parts)]
    parts = range(_DESTINATION, len(sizes))
    stages: list[tuple[Sequence[Job], list[int]]]
    if method is None:
        walk = plan_transfer((("source", source),), destination, rules)
        stages = [(walk.jobs, [_SOURCE, *parts, _COUNTS])]
    else:
        from narrowcast.comparison import noise  # `convert` starts sooner without these.
        from narrowcast.quantization.slabs import plan_slabs

        slabs = plan_slabs(method, source, destination, rules, source.shape)
        assert slabs is not None
        sizes[_KEYS], sizes[_NOISE] = slabs.scratch_bytes, 8 * noise.RECORD_WORDS
        stages = [
            (slabs.jobs, [_KEYS, _SOURCE, *parts, _NOTHING, _COUNTS, _NOTHING]),
            (noise.plan_noise(destination, source).jobs, [*parts, _SOURCE, _NOISE]),
        ]
    views = [BufferView(buffer, 0, 0, [size]) for buffer, size in enumerate(sizes)]
    jobs = [(job, [views[each] for each in buffers]) for own, buffers in stages for job in own]
    return Pipeline(jobs, [count]), sizes
