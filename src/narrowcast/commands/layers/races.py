"""Timing the convolution algorithms on one layer, and checking what each of them computed."""

import contextlib
import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast.commands.layers import onednn
from narrowcast.commands.layers.networks import Layer
from narrowcast.commands.layers.samples import CHANNELS_LAST, LayerSample
from narrowcast.commands.layers.timing import time_rounds
from narrowcast.commands.layers.verdicts import Verdict, judge
from narrowcast.operand.form import Form
from narrowcast.tensor import Tensor, as_operand
from narrowcast.walk.transfer import copy

CONTESTANTS = ("im2col", "direct", "winograd", onednn.NAME)


@dataclass(frozen=True)
class Timing:
    algorithm: str
    seconds: float
    """The median of the rounds."""
    spread: float
    """The slowest round less the fastest, as a share of the median."""
    gflops: float
    """The operations of a direct convolution, whatever the algorithm really did."""
    verdict: Verdict


@dataclass(frozen=True)
class Race:
    layer: Layer
    timings: list[Timing]
    auto: str
    """The algorithm that `auto` picks."""
    notes: list[str]


def race(sample: LayerSample, rounds: int, *, is_channels_last: bool = True) -> Race:
    """Time each algorithm. Preparing its weights is not timed, but allocating its output is."""
    layer, x = sample.layer, _channels_last(sample.x) if is_channels_last else sample.x
    plan = sample.conv().plan(layer.input_shape, sample.dtype)
    calls: dict[str, Callable[[], Any]] = {
        name: functools.partial(sample.conv(algorithm=name), x)
        for name in CONTESTANTS
        if name in plan.algorithms
    }
    notes = [] if "winograd" in calls else ["Winograd is left out where it does not apply."]
    with contextlib.ExitStack() as stack:
        if obstacle := onednn.obstacle(sample):
            notes.append(f"{onednn.NAME} did not run, since {obstacle}.")
        else:
            calls[onednn.NAME] = stack.enter_context(onednn.contestant(sample, x))
        seconds = time_rounds(calls, rounds)
        verdicts = judge(sample, {name: _as_array(call()) for name, call in calls.items()})
    timings = []
    for name, times in seconds.items():
        median = statistics.median(times)
        spread, gflops = (max(times) - min(times)) / median, layer.operations / median / 1e9
        timings.append(Timing(name, median, spread, gflops, verdicts[name]))
    if timings[0].verdict.is_sampled:
        notes.append(
            "The reference ran on a sample, and all outputs were compared with each other."
        )
    return Race(layer, timings, plan.algorithm, notes)


def totals(races: list[Race]) -> dict[str, float]:
    """A network's seconds under `auto`, and under each contestant that ran every layer."""
    times = [{timing.algorithm: timing.seconds for timing in each.timings} for each in races]
    for each, layer_times in zip(races, times, strict=True):
        layer_times["auto"] = layer_times.get(each.auto, np.nan)
    names = [name for name in ("auto", *CONTESTANTS) if all(name in each for each in times)]
    counts = [each.layer.count for each in races]
    return {name: float(np.dot(counts, [each[name] for each in times])) for name in names}


def _channels_last(x: Any) -> Any:
    """The same shape and values, with the channels innermost in memory."""
    source = as_operand(x)
    codes = copy(source.scaled(None), Form.dense(source.dtype, source.shape, CHANNELS_LAST))
    moved = Tensor(codes.scaled(source.scaling))
    return moved if source.scaling else moved.codes


def _as_array(output: Any) -> Any:
    return np.asarray(Tensor.from_codes(output))
